"""Pre-training checkpoints: where they lie, which are kept, and how long they take. The framework fills them."""

import json
import re
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from ..worker.contract import Context, Reading
from .batches import Progress
from .params import Pretrain

KEEP = 3
_PROGRESS_FILE = "progress.json"  # It is written last, so a folder without it is unfinished.
_FOLDER_NAME = re.compile(r"phase\d-step(?P<step>\d+)")


class Checkpoints:
    """Every rank must make the same calls. `barrier` returns once all ranks and their devices have come that far."""

    def __init__(
        self, params: Pretrain, context: Context, barrier: Callable[[], object], steps_per_epoch: float
    ) -> None:
        self._params = params
        self._context = context
        self._barrier = barrier
        self._steps_per_epoch = steps_per_epoch
        self._root = Path(params.checkpoint_dir) if params.checkpoint_dir else context.scratch / "checkpoints"
        self._start = Progress()
        self._seconds: dict[str, list[float]] = defaultdict(list)  # By the name of the metric.

    def resume(self, read: Callable[[Path], object]) -> Progress:
        """Restore the newest checkpoint if `resume` is set, and return where training goes on."""
        if not self._params.resume:
            return self._start
        finished = self._finished()
        if not finished:
            raise ValueError(f"resume: {self._root} holds no finished checkpoint")
        newest = finished[-1]
        saved = json.loads((newest / _PROGRESS_FILE).read_text())
        self._timed("checkpoint_restore_time", read, newest)
        # A new phase has its own schedule and data, so it keeps the weights and starts from step 0.
        if saved["phase"] == self._params.phase:
            sequences = saved.get("sequences", saved["step"] * self._params.batch_size)
            self._start = Progress(saved["step"], sequences)
        return self._start

    def save_if_due(self, steps_done: int, write: Callable[[Path], object]) -> None:
        """Save a checkpoint if one is due, and delete the oldest. Call this between steps."""
        every = self._params.checkpoint_every
        if not every or steps_done % every != 0 or self._context.checking:
            return
        folder = self._root / f"phase{self._params.phase}-step{steps_done}"
        if self._context.rank == 0:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _PROGRESS_FILE).unlink(missing_ok=True)
        self._timed("checkpoint_save_time", write, folder)
        if self._context.rank == 0:
            (folder / _PROGRESS_FILE).write_text(json.dumps(self._progress_record(steps_done)))
            for old in self._finished()[:-KEEP]:
                shutil.rmtree(old)

    def readings(self) -> dict[str, Reading]:
        return {name: Reading(statistics.median(seconds), "s") for name, seconds in self._seconds.items()}

    def _progress_record(self, steps_done: int) -> dict[str, int]:
        sequences = self._start.sequences + (steps_done - self._start.steps) * self._params.batch_size
        epoch = int(sequences / self._params.batch_size // self._steps_per_epoch)
        return {"epoch": epoch, "step": steps_done, "phase": self._params.phase, "sequences": sequences}

    def _timed(self, metric: str, action: Callable[[Path], object], folder: Path) -> None:
        self._barrier()
        started = time.perf_counter()
        action(folder)
        self._barrier()
        self._seconds[metric].append(time.perf_counter() - started)

    def _finished(self) -> list[Path]:
        """List the finished checkpoints, oldest first. Any other folder is the user's, and is left alone."""
        found = []
        for progress_file in self._root.glob(f"*/{_PROGRESS_FILE}"):
            if match := _FOLDER_NAME.fullmatch(progress_file.parent.name):
                # The time comes first, because each launch counts its steps anew.
                found.append((progress_file.stat().st_mtime_ns, int(match["step"]), progress_file.parent))
        return [folder for _time, _step, folder in sorted(found)]
