"""What a tuning leaves behind. Times are in seconds and sizes in bytes."""

from collections.abc import Iterable
from enum import StrEnum

from pydantic import AwareDatetime, Field

from pipeline.masking import mask_params
from pipeline.results import LOCAL, Document, Hardware, Params, Software, new_id, now


class Mode(StrEnum):
    PROFILE = "profile"  # measure trials
    COSTMODEL = "costmodel"  # predict from earlier trials


class TrialState(StrEnum):
    OK = "ok"
    PRUNED = "pruned"  # clearly slower than the leader, or over one of the case's `tune_limits`
    OUT_OF_MEMORY = "out_of_memory"
    TIMED_OUT = "timed_out"
    CRASHED = "crashed"
    UNSUPPORTED = "unsupported"
    WRONG_OUTPUT = "wrong_output"


class Recovery(StrEnum):
    """How much of an incident's loss a tuning won back."""

    RECOVERED = "recovered"
    PARTLY_RECOVERED = "partly_recovered"
    ALWAYS_FASTER = "always_faster"  # the winner gained as much before the loss, which is still there
    NOT_RECOVERED = "not_recovered"
    UNKNOWN = "unknown"


class Trial(Document):
    """One setting, tried in one process."""

    params: Params  # every knob's value; None for a runtime knob that is left as the code has it
    state: TrialState = TrialState.OK
    reason: str = ""  # why it is not ok
    step_time: float | None = None  # of warm steps, as `throughput` is; a pruned trial has one too, from fewer steps
    throughput: float | None = None  # items a second: what trials are ranked by
    items: float = 1  # processed by one step
    steps: int = 0
    scatter: float = 0  # the standard deviation of its warm steps, over their mean; 0 for a command
    needs_long_launches: bool = False  # its first steps may flatter it, as a loader's prefetched batches do
    needs_card_to_itself: bool = False  # another launch on its card would change its speed, as with a CUDA graph
    is_checked: bool = False  # it passed whatever check of its outputs the case allows
    over_limit: str = ""  # the metric whose limit it broke, for which it was pruned
    hung: bool = False  # it timed out by its own fault, while the tuning still had time for it
    setup_time: float | None = None  # from its start to its first warm step, compiling included
    peak_memory: float | None = None
    gpu_seconds: float = 0
    log: str = ""  # where its log is kept

    @property
    def failed(self) -> bool:
        """Whether it is out for another reason than being slow."""
        return self.state not in (TrialState.OK, TrialState.PRUNED) or bool(self.over_limit)

    @property
    def can_take_turns(self) -> bool:
        """Whether a race, whose launches share a card and take short turns, would time its setting truly."""
        return not self.needs_long_launches and not self.needs_card_to_itself

    @property
    def cut_short(self) -> bool:
        """Whether the tuning's time ran out on it, which says nothing about its setting."""
        return self.state == TrialState.TIMED_OUT and not self.hung

    @property
    def used_too_much_memory(self) -> bool:
        return self.state == TrialState.OUT_OF_MEMORY or self.over_limit == "peak_memory"


class Prediction(Document):
    """What the cost model expects of a setting. It is never promoted."""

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
    mode: Mode = Mode.PROFILE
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
    adoption: str = ""  # for people: the lines and variables that a job needs in order to adopt the winner
    recovery: Recovery | None = None  # None: no incident triggered it

    predictions: list[Prediction] = []  # costmodel only, the fastest first
    cv_error: float | None = None  # its typical relative error in step time, on trials it was not shown

    @property
    def has_answer(self) -> bool:
        """Whether anything was measured or predicted."""
        return bool(self.predictions) or any(trial.throughput for trial in self.trials)


def comparable_tunings(tunings: Iterable[Tuning], params: Params) -> list[Tuning]:
    """Those of one case's tunings that speak of it as it is now, oldest first.

    They have these parameters and the hardware of the latest. One that learnt nothing of any setting is left out.
    """
    wanted = mask_params(params).items()
    ours = [tuning for tuning in tunings if _evidence(tuning) and mask_params(tuning.params).items() <= wanted]
    ours.sort(key=lambda tuning: tuning.started_at)
    return [tuning for tuning in ours if tuning.hardware.model == ours[-1].hardware.model]


def earlier_trials(tunings: Iterable[Tuning], params: Params) -> list[Trial]:
    """The trials that a new tuning of the case should learn from, oldest first."""
    return [trial for tuning in comparable_tunings(tunings, params) for trial in _evidence(tuning)]


def _evidence(tuning: Tuning) -> list[Trial]:
    # A trial with no setting stands for a default that did not start.
    return [trial for trial in tuning.trials if trial.params and not trial.cut_short]
