"""When to stop waiting for an executor."""

from dataclasses import dataclass
from datetime import datetime

from pipeline.formatting import quantity
from pipeline.scheduler import placement
from pipeline.suite import Executor


@dataclass
class ExecutorMonitor:
    """What has been seen of one executor's tasks."""

    executor: Executor
    deadline: datetime
    patience: float  # seconds that a task may be queued while none runs
    succeeded: int = 0
    queued_since: datetime | None = None

    def why_give_up(self, states: list[str | None], time: datetime) -> str | None:
        """Take in the states of the executor's tasks, and return why to stop waiting for them, if it is time.

        Only a queued task shows that no worker is there: a scheduled one may be waiting for a tuning to end.
        """
        if "running" in states or states.count("success") > self.succeeded:
            self.queued_since, self.succeeded = None, states.count("success")
        elif "queued" in states:
            self.queued_since = self.queued_since or time
            if (time - self.queued_since).total_seconds() > self.patience:
                return f"no worker took a task from the queue {self.executor.queue!r} in {quantity(self.patience, 's')}"
        if time > self.deadline:
            never_started = "scheduled" in states and not {"queued", "running", "success", "failed"} & set(states)
            if never_started:
                return f"out of time; is the pool {placement.pool(self.executor)} missing or full?"
            return "out of time"
        return None
