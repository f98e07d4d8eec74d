"""What a tuning is asked to do. It holds all that the stage needs, as the stage has no database."""

from pydantic import AwareDatetime, Field

from pipeline.results import Document, Params, Result, new_id
from pipeline.suite import Case
from pipeline.tune.constants import PATIENCE
from pipeline.tune.documents import Mode, Trial


class TuneRequest(Document):
    id: str = Field(default_factory=new_id)  # the same request resumes a tuning that was killed
    case: Case
    revision: str | None = None  # tune this commit, and not the folder as it lies
    current: Params = {}  # the promoted setting, as in `Tuning.tuned`
    history: list[Trial] = []  # as `earlier_trials` gives them
    budget: float = 600  # GPU seconds, the final checks included
    deadline: AwareDatetime | None = None
    mode: Mode = Mode.PROFILE
    max_trials: int = 100
    patience: int = PATIENCE  # stop after this many trials with no gain
    good: Result | None = None  # the last good night, where an incident triggered this
    bad_throughput: float | None = None  # on that incident's latest night
    changed_operations: list[str] = []  # of that incident, as in `KernelDiff.changed_operations`
