"""When to stop waiting for an executor."""

from dataclasses import dataclass
from datetime import datetime

from pipeline.formatting import quantity
from pipeline.scheduler import placement
from pipeline.suite import Executor


@dataclass
class Vigil:
    """What has been seen of one executor's tasks."""

    executor: Executor
    deadline: datetime
    patience: float
    succeeded: int = 0
    queued_since: datetime | None = None

    def why_give_up(self, states: list[str | None], time: datetime) -> str | None:
        """Only a queued task shows that no worker is there: a scheduled one may be waiting for a tuning to end."""
        if "running" in states or states.count("success") > self.succeeded:
            self.queued_since, self.succeeded = None, states.count("success")
        elif "queued" in states:
            self.queued_since = self.queued_since or time
            if (time - self.queued_since).total_seconds() > self.patience:
                return f"no worker took a task from the queue {self.executor.queue!r} in {quantity(self.patience, 's')}"
        if time > self.deadline:
            never_started = "scheduled" in states and not {"queued", "running", "success", "failed"} & set(states)
            return "out of time" + f"; is the pool {placement.pool(self.executor)} missing or full?" * never_started
        return None
