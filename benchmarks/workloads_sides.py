"""Time several settings, each in a process of its own: all compile at once, then they take the GPU in turn."""

import importlib
import importlib.util
import json
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from pipeline.worker.contract import Context
from pipeline.worker.fingerprint import fingerprint
from pipeline.workloads.catalog import BUILTINS


@dataclass(frozen=True)
class Side:
    name: str
    workload: str
    params: dict[str, Any]
    peer: str = ""  # A function of workloads_peers, in place of the built-in.
    checking: bool = False
    early: int = 3  # Steps before its turn. They compile it.
    steps: int = 10
    profile: bool = False
    env: dict[str, str] = field(default_factory=dict)


def enter_torch_environment() -> None:
    """Start again in the built-in environment, unless this interpreter has torch."""
    if not importlib.util.find_spec("torch"):
        from pipeline.environments.builder import prepare
        from pipeline.suite import load_suite
        from pipeline.workloads.catalog import count_gpus

        python = prepare(load_suite().environments["torch"], gpu=bool(count_gpus()), root=Path.cwd()).python
        os.execv(python, [str(python), *sys.argv])


def share_imports() -> None:
    """Import torch and transformers once for all sides. A side's `env` then comes too late for those imports."""
    builtin = BUILTINS["torch.train_step"]
    os.environ.update(builtin.env)
    multiprocessing.set_forkserver_preload(list(builtin.preload))


def run(sides: list[Side], timeout: float = 900) -> Iterator[dict[str, Any]]:
    """Yield each side's `setup_s`, `peak_gib`, `flops`, `kernels` and steps' `seconds` and `outputs`, or `error`."""
    server = multiprocessing.get_context("forkserver")
    pipes = [server.Pipe() for _ in sides]
    workers = [server.Process(target=_serve, args=(side, far)) for side, (_, far) in zip(sides, pipes, strict=True)]
    try:
        for worker, (_, far) in zip(workers, pipes, strict=True):
            worker.start()
            far.close()
        for near, _ in pipes:
            if not near.poll(timeout):
                raise TimeoutError("a side did not get ready")
            near.recv_bytes()
        for worker, (near, _) in zip(workers, pipes, strict=True):
            near.send_bytes(b"go")
            if not near.poll(timeout):
                raise TimeoutError("a side did not finish")
            yield json.loads(near.recv_bytes())
            worker.kill()  # The next side needs its memory.
            worker.join()
    finally:
        for worker in workers:
            if worker.is_alive():
                worker.kill()


def _serve(side: Side, pipe: Any) -> None:
    os.environ.update(side.env)
    found: dict[str, Any] = {"seconds": [], "outputs": []}
    with tempfile.TemporaryDirectory() as scratch:
        stages = _measure(side, Path(scratch), found)
        for stage in ("ready", "done"):
            try:
                next(stages, None)
            except Exception:
                found["error"] = traceback.format_exc()
            if stage == "ready":
                pipe.send_bytes(b"ready")
                pipe.recv_bytes()
    pipe.send_bytes(json.dumps(found).encode())


def _measure(side: Side, scratch: Path, found: dict[str, Any]) -> Iterator[None]:
    import torch
    import workloads_peers

    gpus = min(1, torch.cuda.device_count())
    wait = torch.cuda.synchronize if gpus else lambda: None
    builtin = BUILTINS[f"torch.{side.workload}"]
    module = importlib.import_module(f"pipeline.workloads.{builtin.module}")
    build = getattr(workloads_peers, side.peer) if side.peer else module.build
    start = time.perf_counter()
    workload = build(builtin.resolve(side.params), Context(scratch, gpus, checking=side.checking))
    wait()
    found |= {"setup_s": time.perf_counter() - start, "flops": workload.flops}

    def steps(count: int) -> None:
        for _ in range(count):
            start = time.perf_counter()
            output = workload.step()
            wait()
            found["seconds"].append(time.perf_counter() - start)
            found["outputs"].append(fingerprint(output))

    steps(side.early)
    torch.cuda.empty_cache()
    yield
    steps(side.steps)
    found["peak_gib"] = torch.cuda.max_memory_allocated() / 2**30 if gpus else 0
    if side.profile and gpus:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            workload.step()
            wait()
        rows = [(row.self_device_time_total / 1000, row.count, row.key) for row in profile.key_averages()]
        found["kernels"] = sorted(rows, reverse=True)
