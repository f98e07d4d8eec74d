"""The program that a Slurm job runs: it reads the call in its folder, makes it, and writes the answer there."""

import logging
import os
import select
import signal
import sys
import tempfile
import threading
from pathlib import Path

from pipeline.errors import InputError, SetupError
from pipeline.executors import slurm
from pipeline.executors.job_folder import ANSWER, CALL, KEY_VARIABLE, Answer, Call, JobFolder
from pipeline.gpus import allocation
from pipeline.redaction import mask_logs

log = logging.getLogger("pipeline")


def main(folder: JobFolder) -> None:
    call: Call = folder.read(CALL)
    os.environ.update(call.variables | dict(os.environ))  # what Slurm has set holds
    call.case.remember_secrets()
    mask_logs()
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    _enter_allocation(call, folder)
    signals = _SignalWatch(folder)
    try:
        signals.hand_in(_answer(call))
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
        value = call.function()
    except (InputError, SetupError) as error:
        return Answer(error=error)
    if call.case.nodes > 1 and not slurm.nodes_answer(call.case.nodes):
        return Answer(interruption="lost one of its nodes")
    return Answer(value)


class _SignalWatch:
    """Ends the job at SIGTERM or SIGCONT. The second follows a suspension, which spoils the timings.

    Python runs a signal's handler only once its main thread wakes, and an exception raised there must then wait for
    the threads that measure. So a thread of its own reads the signals from a pipe, and exits on the spot. As after any
    kill, the launches are ended by their supervisors.
    """

    def __init__(self, folder: JobFolder) -> None:
        self._folder = folder
        self._answering = threading.Lock()
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        for number in (signal.SIGCONT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)  # only a signal that has a handler is written to the pipe
        threading.Thread(target=self._exit_if_signalled, args=[None], daemon=True).start()

    def hand_in(self, answer: Answer) -> None:
        """Write the call's answer, unless a signal came first that the thread has not seen yet."""
        self._exit_if_signalled(within=0)
        with self._answering:
            self._folder.write(ANSWER, answer)

    def _exit_if_signalled(self, within: float | None) -> None:
        has_signal, _, _ = select.select([self._signals], [], [], within)
        if has_signal:
            with self._answering:
                self._folder.write(ANSWER, Answer(interruption="was suspended or told to stop"))
                os._exit(0)


if __name__ == "__main__":
    main(JobFolder(Path(sys.argv[1]), os.environ.pop(KEY_VARIABLE)))
