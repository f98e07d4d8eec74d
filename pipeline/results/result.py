"""One attempt at measuring one case."""

import math
import statistics
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from pipeline.files import write_durably
from pipeline.results.base import Document, Params, new_id, now
from pipeline.results.metrics import MEAN_STEP, Metric
from pipeline.results.paired import OutputsChange, PairedChange
from pipeline.results.profile import Profile
from pipeline.results.software import Software

Variant = Literal["default", "tuned"]

LOCAL = "local"  # the executor of a suite that names none
MIN_CHANGE = 0.02  # the smallest change worth reporting, unless a case sets its own
STALE_AFTER = 36 * 3600  # seconds for which a night's verdicts are current, unless the suite says otherwise


class State(StrEnum):
    """How an attempt at measuring ended."""

    OK = auto()
    FAILED = auto()  # it did not run to its end
    INVALID = auto()  # it ran, and its numbers cannot be trusted
    CONTAMINATED = auto()  # another process used the GPU
    MISSING = auto()  # there was no time for it
    UNSUPPORTED = auto()  # this machine or build cannot run it


class Failure(StrEnum):
    """How a failed attempt failed, where that is known."""

    OUT_OF_MEMORY = auto()
    TIMED_OUT = auto()
    CRASHED = auto()


class Purpose(StrEnum):
    """Why a case was measured."""

    MEASURE = auto()  # for the night's point
    CONFIRM = auto()  # again, or as a side of an A/B


class Hardware(Document):
    """Only `model` tells series apart; the rest annotates them."""

    model: str  # "NVIDIA H200", "2 x NVIDIA H200", or the processor's name
    host: str = ""
    cpu: str = ""
    driver: str = ""
    cuda: str = ""


class Launch(Document):
    """One fresh process: the unit of evidence."""

    metrics: dict[str, float]
    samples: list[float] = []  # seconds of every step, warm-up included
    warmup: int = 0  # how many of them were warm-up
    outputs: list[float] = []  # a fingerprint of what the first steps returned


class Telemetry(Document):
    """The card's state during the timed steps."""

    sm_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    throttled: list[str] = []  # the reasons seen


class Repeatability(StrEnum):
    """What a result's launches show of its outputs."""

    REPEATABLE = auto()
    RANDOM = auto()
    NO_OUTPUTS = auto()
    UNKNOWN = auto()  # it takes two launches to tell


class Growing(StrEnum):
    """What can keep growing while a launch runs."""

    STEP_TIME = auto()
    DEVICE_MEMORY = auto()
    HOST_MEMORY = auto()


class Growth(Document):
    """A finding of a long launch."""

    what: Growing
    per_step: float  # seconds or bytes
    sentence: str


class Unpaired(StrEnum):
    """Why a case was measured alone, and not in turns with its baseline."""

    NO_BASELINE = auto()  # on this model of hardware
    SETTLED = auto()  # it runs the software that an earlier night has judged
    IS_BASELINE = auto()  # it runs the baseline's own software
    CANNOT_RESTORE = auto()
    BASELINE_FAILED = auto()
    OUT_OF_TIME = auto()  # not one pair fitted in the time limit

    @property
    def leaves_change_unjudged(self) -> bool:
        """Whether the software changed and only history can judge it, which the verdict must say."""
        return self in (Unpaired.CANNOT_RESTORE, Unpaired.BASELINE_FAILED, Unpaired.OUT_OF_TIME)


class MeasuredAlone(Document):
    why: Unpaired
    sentence: str


class Pairing(Document):
    """How a result compares with the baseline that it took turns with."""

    baseline: "Result"  # the other side of the pairs. Its GPU seconds are counted in the candidate's result
    # By metric. `SPEED` is always there, and is per item. A judged metric that only one side had is not.
    changes: dict[str, PairedChange]
    outputs: OutputsChange
    left_out: list[str] = []  # tonight's parameters that the baseline's code does not take
    # Where the baseline cannot run with tonight's parameters, both sides ran with its own. This is then tonight's side
    # of the pairs, and the result's own launches were taken alone.
    candidate: "Result | None" = None


class Result(Document):
    """One attempt at measuring one variant of one case."""

    format: Literal[1] = 1
    id: str = Field(default_factory=new_id)
    run: str = Field(default_factory=new_id)
    purpose: Purpose = Purpose.MEASURE
    started_at: AwareDatetime = Field(default_factory=now)
    gpu_seconds: float = 0  # how long it held its lease, times the GPUs held (or one, on a CPU)

    case: str
    workload: str = ""
    params: Params = {}  # what its series are known by: see `Target.series_params`
    defaults: Params = {}  # of a user's function; they show when other `params` mean the same work
    tuned: Params = {}  # what tuning changed; empty for the default variant
    executor: str = LOCAL

    state: State = State.OK
    failure: Failure | None = None
    reason: str = ""  # why it is not ok, or else why measuring stopped

    hardware: Hardware = Hardware(model="unknown")
    software: Software = Software()
    metrics: dict[str, Metric] = {}  # the meaning of every name that a launch reports
    launches: list[Launch] = []
    tolerance: float = 1e-4  # how far `outputs` may move, relatively, at the precision that ran
    bound: Literal["host", "device"] | None = None
    telemetry: Telemetry | None = None
    profile: Profile | None = None
    artifacts: dict[str, str] = {}  # "log" and "trace": where they are kept

    steps_in_a_row: int | None = None  # the most that one launch took; None where that is not known
    long_launches: str = ""  # why its launches are long. Their numbers cannot be held to those of short ones
    growth: list[Growth] = []
    # A sound result of a night has one of these two.
    pairing: Pairing | None = None
    alone: MeasuredAlone | None = None

    @model_validator(mode="after")
    def _every_number_has_a_meaning(self) -> Self:
        if unknown := {name for launch in self.launches for name in launch.metrics} - self.metrics.keys():
            raise ValueError(f"no unit is given for {', '.join(sorted(unknown))}")
        return self

    def but(self, **changes: Any) -> Self:
        """A copy is not validated, so a state that is given by its name becomes the enum here."""
        for field, enum in (("state", State), ("failure", Failure), ("purpose", Purpose)):
            if changes.get(field) is not None:
                changes[field] = enum(changes[field])
        return super().but(**changes)

    @property
    def variant(self) -> Variant:
        return "tuned" if self.tuned else "default"

    @property
    def as_paired(self) -> "Result":
        """This result with the launches and parameters that took turns with its baseline."""
        if self.pairing and self.pairing.candidate:
            return self.pairing.candidate.but(id=self.id, case=self.case, pairing=self.pairing.but(candidate=None))
        return self

    def save(self, folder: Path) -> Path:
        return write_durably(folder / f"{self.id}.json", self.model_dump_json())

    def readings(self, metric: str) -> list[float]:
        return [launch.metrics[metric] for launch in self.launches if metric in launch.metrics]

    def value(self, metric: str) -> float | None:
        """The median over launches."""
        return statistics.median(readings) if (readings := self.readings(metric)) else None

    @property
    def mean_step(self) -> float | None:
        """The one figure for its speed, in seconds. Results of version 0.1.0, and imported ones, have only a median."""
        return self.value(MEAN_STEP) or self.value("step_time")

    @property
    def repeatability(self) -> Repeatability:
        outputs = [launch.outputs for launch in self.launches]
        if outputs and not any(outputs):
            return Repeatability.NO_OUTPUTS
        if len(outputs) < 2:
            return Repeatability.UNKNOWN
        agree = all(same_outputs(outputs[0], other, self.tolerance) for other in outputs[1:])
        return Repeatability.REPEATABLE if agree else Repeatability.RANDOM

    @property
    def fingerprint(self) -> list[float]:
        """The outputs, where the launches agree on them: a workload that is random by nature has none."""
        return self.launches[0].outputs if self.repeatability is Repeatability.REPEATABLE else []


def same_outputs(a: list[float], b: list[float], tolerance: float) -> bool:
    """Whether two fingerprints agree, number by number. NaN agrees with nothing."""
    if len(a) != len(b) or not all(map(math.isfinite, a + b)):
        return False
    # Numbers near zero are held to the typical size of their neighbours, not to their own.
    typical = statistics.median(map(abs, a)) if a else 0
    return all(math.isclose(x, y, rel_tol=tolerance, abs_tol=tolerance * typical) for x, y in zip(a, b, strict=True))
