"""The program that a Slurm job runs: it reads the call in its folder, makes it, and writes the answer there."""

import contextlib
import logging
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from pipeline.errors import InputError, SetupError
from pipeline.executors import slurm
from pipeline.executors.job_folder import ANSWER, CALL, KEY_VARIABLE, Answer, Call, JobFolder
from pipeline.gpus import allocation
from pipeline.redaction import mask_logs

log = logging.getLogger("pipeline")

_WAKE_EVERY = 1  # seconds


class _Interrupted(BaseException):
    """Unwinds the call, which ends its launches."""


def main(folder: JobFolder) -> None:
    call: Call = folder.read(CALL)
    os.environ.update(call.variables | dict(os.environ))  # what Slurm has set holds
    call.case.remember_secrets()
    mask_logs()
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    _enter_allocation(call, folder)
    try:
        folder.write(ANSWER, _answer(call))
    except Exception:
        log.exception("Internal error")  # Python's own traceback would not be masked
        sys.exit(1)


def _enter_allocation(call: Call, folder: JobFolder) -> None:
    this_node = os.environ["SLURMD_NODENAME"]
    if call.case.nodes == 1:
        allocation.enter([this_node])
        return
    others = [name for name in slurm.host_names(os.environ["SLURM_JOB_NODELIST"]) if name != this_node]
    allocation.enter([this_node, *others])
    tempfile.tempdir = str(folder.path)  # a launch's scratch folder is shared by its ranks on all nodes


def _answer(call: Call) -> Answer:
    try:
        with _interrupted_by_slurm():
            value = call.function()
    except (InputError, SetupError) as error:
        return Answer(error=error)
    except _Interrupted:
        return Answer(interruption="was suspended or told to stop")
    if call.case.nodes > 1 and not slurm.nodes_answer(call.case.nodes):
        return Answer(interruption="lost one of its nodes")
    return Answer(value)


@contextlib.contextmanager
def _interrupted_by_slurm() -> Iterator[None]:
    """End the block at SIGTERM or SIGCONT. The second follows a suspension, which spoils the timings."""
    was_signalled, is_in_block = False, True

    def interrupt(*_: object) -> None:
        nonlocal was_signalled
        if is_in_block and not was_signalled:
            was_signalled = True
            logging.disable(logging.INFO)  # or each launch that is ended now would be reported as a failure
            raise _Interrupted

    _keep_waking_main_thread()
    try:
        for number in (signal.SIGCONT, signal.SIGTERM):
            signal.signal(number, interrupt)
        yield
    finally:
        is_in_block = False
        if was_signalled:  # whatever became of the first exception
            raise _Interrupted


def _keep_waking_main_thread() -> None:
    """Python handles a signal only once its main thread wakes, and that may sleep on a lock for a whole measurement."""

    def wake(main_thread: int) -> None:
        while True:
            time.sleep(_WAKE_EVERY)
            signal.pthread_kill(main_thread, signal.SIGURG)

    signal.signal(signal.SIGURG, lambda *_: None)  # without a handler it is ignored, so it is harmless at exit too
    threading.Thread(target=wake, args=[threading.get_ident()], daemon=True).start()


if __name__ == "__main__":
    main(JobFolder(Path(sys.argv[1]), os.environ.pop(KEY_VARIABLE)))
