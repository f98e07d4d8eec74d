"""What a tuning leaves behind. Times are in seconds and sizes in bytes."""

from collections.abc import Iterable
from typing import Literal

from pydantic import AwareDatetime, Field

from pipeline.results import LOCAL, Document, Hardware, Params, Software, new_id, now

Mode = Literal["profile", "costmodel"]
TrialState = Literal["ok", "out_of_memory", "timed_out", "crashed", "unsupported", "wrong_output", "pruned"]
Recovery = Literal["recovered", "partly_recovered", "always_faster", "not_recovered", "unknown"]


class Trial(Document):
    """One configuration, tried in one process."""

    params: Params  # every knob's value
    state: TrialState = "ok"
    reason: str = ""  # why it is not ok
    step_time: float | None = None  # the median; a pruned trial has one too, from fewer steps
    throughput: float | None = None  # items a second: what trials are ranked by
    items: float = 1  # processed by one step
    steps: int = 0
    over_limit: str = ""  # the metric whose limit it broke, for which it was pruned
    setup_time: float | None = None  # from its start to its first warm step, compiling included
    peak_memory: float | None = None
    gpu_seconds: float = 0
    log: str = ""  # where its log is kept

    @property
    def failed(self) -> bool:
        """For another reason than being slow."""
        return self.state not in ("ok", "pruned") or bool(self.over_limit)


class Prediction(Document):
    """What the cost model expects of a configuration. It is never promoted."""

    params: Params
    step_time: float
    low: float  # the 95% interval of `step_time`
    high: float
    peak_memory: float | None = None


class Tuning(Document):
    """One search over one case on one executor."""

    id: str = Field(default_factory=new_id)
    case: str
    executor: str = LOCAL
    params: Params = {}  # as in the case's results
    mode: Mode = "profile"
    started_at: AwareDatetime = Field(default_factory=now)
    gpu_seconds: float = 0
    hardware: Hardware = Hardware(model="unknown")
    software: Software = Software()

    trials: list[Trial] = []
    default: Params = {}  # every knob's value in the case as it is declared
    best: Params = {}  # every knob's value in the setting to run from now on: the winner, else what ran before
    tuned: Params = {}  # where the winner differs from the default; empty if nothing won
    promoted: bool = False  # the winner beat the default, and the setting promoted before it, in a fresh A/B
    verified: bool = False  # the winner's outputs were compared with the default's, and match
    gain: float | None = None  # in throughput over the default, from that A/B: 0.25 is 25% more
    default_step_time: float | None = None
    best_step_time: float | None = None
    reason: str = ""  # the outcome in a sentence
    recovery: Recovery | None = None  # None: no incident triggered it

    predictions: list[Prediction] = []  # costmodel only, the fastest first
    cv_error: float | None = None  # its typical relative error in step time, on trials it was not shown


def earlier_trials(tunings: Iterable[Tuning], params: Params) -> list[Trial]:
    """What one case's tunings know of it as it is now: with these parameters, and on the hardware of the latest."""
    ours = [tuning for tuning in tunings if tuning.trials and tuning.params.items() <= params.items()]
    ours.sort(key=lambda tuning: tuning.started_at)
    return [trial for tuning in ours if tuning.hardware.model == ours[-1].hardware.model for trial in tuning.trials]
