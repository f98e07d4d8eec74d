"""The tune stage: search, check the winner's outputs, and hold it to a fresh A/B. It touches no database."""

from pydantic import AwareDatetime, Field

from pipeline.results import Document, Params, Result, new_id
from pipeline.suite import Case
from pipeline.tune import Mode, Trial, Tuning


class TuneRequest(Document):
    id: str = Field(default_factory=new_id)  # the same id resumes a tuning that was killed
    case: Case
    current: Params = {}  # the promoted setting, as in `Tuning.tuned`
    history: list[Trial] = []  # earlier trials of this case on this hardware, oldest first
    budget: float = 600  # GPU seconds, the final checks included
    deadline: AwareDatetime | None = None
    mode: Mode = "profile"
    max_trials: int = 100
    patience: int = 20  # stop after this many trials with no gain
    good: Result | None = None  # the last good night, where an incident triggered this


def tunable(case: Case) -> bool:
    return case.tune is not False and (bool(case.tune) or case.builtin)


def tune(request: TuneRequest) -> Tuning:
    raise NotImplementedError
