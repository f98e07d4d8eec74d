"""The program that a Slurm job runs: it reads the call in its folder, makes it, and writes the answer there."""

import logging
import os
import signal
import sys
import tempfile
from pathlib import Path

from pipeline.errors import InputError, SetupError
from pipeline.executors import slurm
from pipeline.executors.job_folder import ANSWER, CALL, KEY_VARIABLE, Answer, Call, JobFolder
from pipeline.gpus import allocation
from pipeline.redaction import mask_logs

log = logging.getLogger("pipeline")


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
    """Make the call. Slurm sends SIGCONT before it ends a job and after it has suspended one: both spoil timings."""
    signals: list[int] = []

    def interrupt(number: int, _: object) -> None:
        signals.append(number)
        if len(signals) == 1:
            logging.disable(logging.INFO)  # or each launch that is ended now would be reported as a failure
            raise _Interrupted

    try:
        for number in (signal.SIGCONT, signal.SIGTERM):
            signal.signal(number, interrupt)
        answer = Answer(call.function())
        if call.case.nodes > 1 and not slurm.nodes_answer(call.case.nodes):
            answer = Answer(interruption="lost one of its nodes")
    except (InputError, SetupError) as error:
        answer = Answer(error=error)
    except _Interrupted:
        pass
    return Answer(interruption="was suspended or told to stop") if signals else answer


if __name__ == "__main__":
    main(JobFolder(Path(sys.argv[1]), os.environ.pop(KEY_VARIABLE)))
