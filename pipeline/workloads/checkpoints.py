"""Pre-training checkpoints: where they lie, which are kept, and how long they take. The framework fills them."""

import json
import re
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from ..worker.contract import Context, Reading
from .params import Pretrain

KEEP = 3
_PROGRESS = "progress.json"  # written last: a folder without it is unfinished


class Checkpoints:
    """Every rank makes the same calls. `wait` returns once all ranks and their devices have come that far."""

    def __init__(self, params: Pretrain, context: Context, wait: Callable[[], object]) -> None:
        self._params, self._context, self._wait = params, context, wait
        self._root = Path(params.checkpoint_dir) if params.checkpoint_dir else context.scratch / "checkpoints"
        self._seconds: dict[str, list[float]] = {}

    def save_if_due(self, step: int, write: Callable[[Path], object]) -> None:
        """Call between steps, with the number of those done."""
        every, phase = self._params.checkpoint_every, self._params.phase
        if not every or step % every or self._context.checking:
            return
        folder = self._root / f"phase{phase}-step{step}"
        if self._context.rank == 0:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _PROGRESS).unlink(missing_ok=True)
        self._timed("checkpoint_save_time", write, folder)
        if self._context.rank == 0:
            progress = {"epoch": step // self._params.BATCHES_AN_EPOCH, "step": step, "phase": phase}
            (folder / _PROGRESS).write_text(json.dumps(progress))
            for old in self._finished()[:-KEEP]:
                shutil.rmtree(old)

    def resume(self, read: Callable[[Path], object]) -> int:
        """Restore the newest one if `resume` is set, and return the steps done. A new phase counts from 0 again."""
        if not self._params.resume:
            return 0
        if not (finished := self._finished()):
            raise ValueError(f"resume: {self._root} holds no finished checkpoint")
        progress = json.loads((finished[-1] / _PROGRESS).read_text())
        self._timed("checkpoint_restore_time", read, finished[-1])
        return progress["step"] if progress["phase"] == self._params.phase else 0

    def readings(self) -> dict[str, Reading]:
        return {name: Reading(statistics.median(seconds), "s") for name, seconds in self._seconds.items()}

    def _timed(self, name: str, action: Callable[[Path], object], folder: Path) -> None:
        self._wait()
        start = time.perf_counter()
        action(folder)
        self._wait()
        self._seconds.setdefault(name, []).append(time.perf_counter() - start)

    def _finished(self) -> list[Path]:
        """Ours alone, oldest first. By time before step, since each launch counts its steps anew."""
        found = [
            (marker.stat().st_mtime_ns, int(match[1]), marker.parent)
            for marker in self._root.glob(f"*/{_PROGRESS}")
            if (match := re.fullmatch(r"phase\d-step(\d+)", marker.parent.name))
        ]
        return [folder for *_, folder in sorted(found)]
