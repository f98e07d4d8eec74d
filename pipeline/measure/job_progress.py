"""Say what the measuring is doing, and how long it should still take."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pipeline.formatting import rough_time


@dataclass
class JobProgress:
    """How far one job has come. The job's thread writes it, and another reads it."""

    name: str
    usual_seconds: float | None = None  # on earlier nights
    activity: Callable[[], str] | None = None  # describes what it is doing, while it runs
    takes_turns: bool = False  # Then its length depends on what the pairs show, and earlier nights do not tell it.
    started: float | None = None  # on the monotonic clock
    ended: float | None = None

    def now_doing(self, activity: str | Callable[[], str]) -> None:
        self.started = self.started or time.monotonic()
        self.activity = activity if callable(activity) else lambda: activity

    def end(self) -> None:
        self.activity, self.ended = None, time.monotonic()

    @property
    def seconds(self) -> float:
        return (self.ended or time.monotonic()) - self.started if self.started else 0


def sentence(jobs: Sequence[JobProgress], at_once: int) -> str:
    """For example "train: launch 2, after 45 s; 3 of 10 done, about 4 min left"."""
    parts = [f"{job.name}: {doing()}, after {rough_time(job.seconds)}" for job in jobs if (doing := job.activity)]
    overall = [f"{sum(bool(job.ended) for job in jobs)} of {len(jobs)} done"] if len(jobs) > 1 else []
    if left := seconds_left(jobs, at_once):
        overall.append(f"about {rough_time(left)} left")
    return "; ".join(filter(None, [*parts, ", ".join(overall)]))


def seconds_left(jobs: Sequence[JobProgress], at_once: int) -> float:
    """A job that is new is expected to be like the others. It is 0 where nothing is known, or all are overdue."""
    if any(job.takes_turns and not job.ended for job in jobs):
        return 0
    known = [seconds for job in jobs if (seconds := job.seconds if job.ended else job.usual_seconds)]
    typical = statistics.median(known) if known else 0
    remaining = [max((job.usual_seconds or typical) - job.seconds, 0) for job in jobs if not job.ended]
    return max([sum(remaining) / at_once, *remaining])
