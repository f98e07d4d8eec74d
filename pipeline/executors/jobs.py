"""A Slurm job's life, seen from the machine that submits it. One job runs one call, and gives one answer.

An answer counts only once Slurm says that the job ended undisturbed. A job that is being pre-empted, or that is losing
a node, first sees its launches crash or stall, and that must never be taken for the workload's doing.
"""

import contextlib
import logging
import os
import re
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Any

from pipeline import paths
from pipeline.errors import SetupError
from pipeline.executors import slurm
from pipeline.executors.job_folder import ANSWER, CALL, KEY_VARIABLE, LOG, Answer, Call, JobFolder
from pipeline.executors.slurm import JobState, Status
from pipeline.faults import Fault, FaultKind
from pipeline.formatting import count
from pipeline.suite import Case
from pipeline.time_limit import TimeLimit

log = logging.getLogger(__name__)

MOST_ATTEMPTS = 4
_PREPARING_SECONDS = 1800  # allowed for building environments, which no budget counts
_TIMEOUTS_PER_VARIANT = 2  # a variant that looks slower is given its `timeout` once more
_WRAPPING_UP_SECONDS = 300  # for a job that is running at the deadline to hand in what it has
_FILE_DELAY = 90  # seconds until a node's file must show here; NFS's caches hold for 60 by default
_LOOK_EVERY = 0.1  # seconds between two looks at the jobs' folders
# Slurm's controller serves the whole cluster. It is asked again after this share of the time since the last news.
_ASKING_SHARE = 0.5
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1, 30  # seconds. Once the answer is there, no pause is too short
_LOG_LINES_QUOTED = 3

# These describe the submitting machine, or hold the passwords of its databases.
_STAYS_HERE = re.compile(r"SLURM|AIRFLOW|NIGHTBENCH_\w*URL$|\w+_VISIBLE_DEVICES$|GPU_DEVICE_ORDINAL$")


@dataclass(frozen=True)
class Work:
    """A call that needs a case's GPUs. The function and what it returns must be picklable."""

    function: Callable[[], Any]
    case: Case
    seconds: float  # the longest that it may hold them by its own limits
    deadline: datetime | None = None


class Ending(Enum):
    ANSWERED = auto()
    DISTURBED = auto()  # by the cluster, so another attempt may succeed
    CANCELLED = auto()
    FAILED = auto()


def ending_of(status: Status, answer: Answer | None, has_log: bool) -> Ending:
    """Judge a job that has ended."""
    if status.preempted or status.state in (JobState.PREEMPTED, JobState.NODE_FAIL, JobState.BOOT_FAIL):
        return Ending.DISTURBED
    if status.state in (JobState.CANCELLED, JobState.DEADLINE):
        return Ending.CANCELLED
    if status.state == JobState.TIMEOUT or (answer and answer.interruption):
        return Ending.DISTURBED
    if answer:
        return Ending.ANSWERED
    never_started = not has_log
    return Ending.DISTURBED if never_started or status.state == JobState.FORGOTTEN else Ending.FAILED


def require_room(case: Case) -> None:
    """Raise a Fault if the case alone needs more GPUs than its executor may use."""
    needed, allowed = case.gpus_to_request * case.nodes, case.executor.gpus
    if allowed and needed > allowed:
        raise Fault(f"it needs {needed} GPUs, and this executor has {allowed}", FaultKind.UNSUPPORTED)


def measuring_seconds(case: Case, variants: int = 1) -> float:
    return _TIMEOUTS_PER_VARIANT * case.timeout * variants


def time_limit(case: Case, seconds: float) -> float:
    """The time to ask for, for that many seconds of work. A short job fits more partitions, and starts sooner."""
    if case.environment.source:  # building a framework can take hours
        return max(case.executor.window, seconds)
    return seconds + _PREPARING_SECONDS


def run(work: Work) -> Any:
    """Run the work as a job, and return what it returns. It is a Fault if the cluster did not get it done."""
    [(_, outcome)] = run_side_by_side([work])
    if isinstance(outcome, Fault):
        raise outcome
    return outcome


def run_side_by_side(works: Sequence[Work]) -> Iterator[tuple[Work, Any]]:
    """Run one executor's works in order, as many at once as its `gpus` allow.

    Yields each as it ends, with what it returned or with a Fault. However this ends, it leaves no job behind.
    """
    cancel_abandoned()
    waiting = deque(_Job(work) for work in works)
    active: list[_Job] = []
    try:
        while waiting or active:
            while waiting and _fits(waiting[0], active):
                active.append(waiting.popleft())
            for job in list(active):
                try:
                    answer = job.advance()
                except Fault as fault:
                    answer = Answer(value=fault)
                except (OSError, SetupError) as error:
                    answer = Answer(value=Fault(str(error)))
                if answer:
                    job.close()
                    active.remove(job)
                    if answer.error:
                        raise answer.error
                    yield job.work, answer.value
            if active:
                time.sleep(_LOOK_EVERY)
    finally:
        for job in active:
            job.close()


def cancel_abandoned() -> None:
    """Cancel the jobs of every nightbench that was killed while it used this NIGHTBENCH_HOME."""
    for folder in JobFolder.abandoned():
        log.info("Cancelling the Slurm job %s, which nobody is waiting for", folder.job_name)
        _cancel(folder)


def _cancel(folder: JobFolder) -> None:
    try:
        slurm.cancel(folder.job_name)
    except SetupError as error:
        log.warning("The Slurm job %s could not be cancelled, so the next run will: %s", folder.job_name, error)
        folder.release()
    else:
        folder.remove()


def _fits(job: "_Job", active: list["_Job"]) -> bool:
    wanted = sum(slurm.slots(each.work.case) for each in [*active, job])
    return wanted <= (job.work.case.executor.gpus or 1)


class _Job:
    """One work, through all its attempts."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self._time_limit = time_limit(work.case, work.seconds)
        if work.deadline:
            self._start_by = TimeLimit.at(work.deadline)
            self._end_by = TimeLimit(self._start_by.end + _WRAPPING_UP_SECONDS)
        else:
            self._start_by = TimeLimit().within(work.case.executor.window)
            self._end_by = TimeLimit(self._start_by.end + self._time_limit)
        self._attempt: _Attempt | None = None
        self._disturbances: list[str] = []  # what ended each earlier attempt

    def advance(self) -> Answer | None:
        """Do what is due, without waiting, and return the answer once there is one. Raises Fault if none will come."""
        attempt = self._attempt or self._submit()
        attempt.look()
        if attempt.is_over:
            return self._conclude(attempt)
        if self._end_by.left <= 0:
            raise Fault(f"out of time: {attempt} had not ended; {attempt.last_news}", FaultKind.OUT_OF_TIME)
        if self._start_by.left <= 0 and attempt.is_still_queued():
            raise Fault(f"out of time: {attempt} was still in the queue; {attempt.last_news}", FaultKind.OUT_OF_TIME)
        return None

    def close(self) -> None:
        if self._attempt:
            self._attempt.close()
            self._attempt = None

    def _submit(self) -> "_Attempt":
        case = self.work.case
        require_room(case)
        if self._start_by.left <= 0:
            raise Fault("; ".join(["out of time", *self._disturbances[-1:]]), FaultKind.OUT_OF_TIME)
        self._attempt = _Attempt(self.work)  # before it is submitted, so that an interruption cancels it
        self._attempt.submit(slurm.resources(case, min(self._time_limit, self._end_by.left)))
        return self._attempt

    def _conclude(self, attempt: "_Attempt") -> Answer | None:
        answer, has_log = attempt.answer(), attempt.folder.has(LOG)
        ending = ending_of(attempt.status, answer, has_log)
        if ending is Ending.ANSWERED:
            return answer
        what_happened = attempt.describe_end(answer)
        if ending is Ending.CANCELLED:
            raise Fault(what_happened, FaultKind.CANCELLED)
        if ending is Ending.FAILED:
            raise Fault(f"{what_happened}; its log ends: {' | '.join(attempt.last_lines)}")

        self._disturbances.append(what_happened)
        if len(self._disturbances) == MOST_ATTEMPTS:
            reason = f"gave up after {count(MOST_ATTEMPTS, 'attempt')}: {what_happened}"
            if not has_log:
                reason += f", with no log; can the nodes write to {paths.home()}?"
            raise Fault(reason, FaultKind.CANCELLED)
        if attempt.status.state == JobState.TIMEOUT:
            self._time_limit *= 2
        log.info("%s: %s; trying again", self.work.case.name, what_happened)
        self.close()
        return None


class _Attempt:
    """One job that Slurm knows of."""

    def __init__(self, work: Work) -> None:
        self.folder = JobFolder.create()
        self.status = Status("PENDING")
        self.last_news = ""  # what Slurm said last, or why it could not be asked
        self.last_lines: deque[str] = deque(maxlen=_LOG_LINES_QUOTED)
        self._work = work
        self._id = ""
        self._log_position = 0
        self._has_answer = False
        self._news_at = self._asked_at = time.monotonic()
        self._was_asked_at_deadline = False

    def __str__(self) -> str:
        return f"Slurm job {self._id}"

    def submit(self, options: list[str]) -> None:
        case, folder = self._work.case, self.folder
        variables = {name: value for name, value in os.environ.items() if not _STAYS_HERE.match(name)}
        variables |= {"NIGHTBENCH_HOME": str(paths.home()), "NIGHTBENCH_CACHE": str(paths.cache())}
        folder.write(CALL, Call(self._work.function, case, variables))
        argv = [sys.executable, "-Pm", "pipeline.executors", str(folder.path)]
        key = {KEY_VARIABLE: folder.key}
        try:
            self._id = slurm.submit(folder.job_name, options, argv, cwd=case.root, log=folder.path / LOG, variables=key)
        except SetupError as error:
            raise Fault(f"Slurm did not take the job: {error}") from None
        log.info("%s: submitted as %s", case.name, self)

    def look(self) -> None:
        """Pass on what the job has logged, and ask Slurm about it if that is due."""
        if not self._has_answer and self.folder.has(ANSWER):
            self._has_answer, self._news_at = True, time.monotonic()
        quiet_seconds = self._asked_at - self._news_at
        pause = min(_ASKING_SHARE * quiet_seconds, _LONGEST_PAUSE)
        if not self._has_answer:
            pause = max(pause, _SHORTEST_PAUSE)
        if not self.status.has_ended and time.monotonic() - self._asked_at >= pause:
            self._ask()
        self._pass_on_log()

    def is_still_queued(self) -> bool:
        """Whether it has not started. The first call asks Slurm, as what we know may be half a minute old."""
        if not self._was_asked_at_deadline:
            self._was_asked_at_deadline = True
            self._ask()
        return self.status.is_queued

    @property
    def is_over(self) -> bool:
        """Whether it has ended, and any answer has had the time to show here."""
        if self.status.state == JobState.COMPLETED and not self.status.preempted and not self._has_answer:
            return time.monotonic() - self._asked_at > _FILE_DELAY
        return self.status.has_ended

    def answer(self) -> Answer | None:
        return self.folder.read(ANSWER) if self.folder.has(ANSWER) else None

    def describe_end(self, answer: Answer | None) -> str:
        ended_by_itself = self.status.state == JobState.COMPLETED and not self.status.preempted
        if answer and answer.interruption and ended_by_itself:
            return f"{self} {answer.interruption}"
        return f"{self} ended as {JobState.PREEMPTED if self.status.preempted else self.status.state}"

    def close(self) -> None:
        if self.status.has_ended:
            self.folder.remove()
        else:
            _cancel(self.folder)

    def _ask(self) -> None:
        """Ask Slurm for the job's status. Jobs run on while the controller restarts, so a failure changes nothing."""
        try:
            self.status = slurm.status(self.folder.job_name)
            news = f"Slurm says {self.status.state} ({self.status.reason})"
        except SetupError as error:
            news = str(error)
        self._asked_at = time.monotonic()
        if news != self.last_news and self.status.is_queued and self.status.reason not in ("", "None"):
            log.info("%s: waiting; %s", self._work.case.name, news)
        self.last_news = news

    def _pass_on_log(self) -> None:
        with contextlib.suppress(FileNotFoundError), (self.folder.path / LOG).open("rb") as file:
            file.seek(self._log_position)
            whole_lines, newline, _ = file.read().rpartition(b"\n")
            self._log_position += len(whole_lines + newline)
            for line in whole_lines.decode(errors="replace").splitlines():
                self.last_lines.append(line.strip())
                log.info("%s", line)
