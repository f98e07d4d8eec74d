"""What is to be measured. `job_runner` measures it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline.launchers.side import Side
from pipeline.measure.lengths import LengthRule
from pipeline.results import Baseline, Params, Purpose, new_id
from pipeline.suite import Case
from pipeline.time_limit import TimeLimit


@dataclass(frozen=True)
class Job:
    """One variant of a case to measure."""

    case: Case
    tuned: Params = field(default_factory=dict)
    cold: bool = False  # its first launch compiles from nothing
    trace_details: tuple[str, ...] = ()  # as in `Side`
    revision: str | None = None  # run this commit, and not the folder as it lies
    baselines: Sequence[Baseline] = ()  # at most one for each model of hardware, as only the lease tells the card
    long_launches: str = ""  # why it needs them, for a job that has no baseline to say so
    # The metrics in question. With a start-up time among them, each launch is built alone.
    wanted: tuple[str, ...] = ()
    usual_seconds: float | None = None  # that it took on earlier nights

    @property
    def name(self) -> str:
        return f"{self.case.name} (tuned)" if self.tuned else self.case.name

    def side(self) -> Side:
        cache = new_id() if self.cold else ""
        return Side(self.case, self.tuned, revision=self.revision, cache=cache, trace_details=self.trace_details)

    def length_rule(self, baseline: Baseline | None, is_new: bool, launches: int | None) -> LengthRule:
        """Decide whether its launches are short or long, or whether a long one must first find that out."""
        if reason := self.long_launches or (baseline.long_launches if baseline else ""):
            return LengthRule(reason)
        case = self.case
        # A built-in on made-up data has no loader and no checkpoint. Only a change of its framework can bring a stall.
        is_synthetic = not case.target.runs_user_code and not case.params.get("data")
        may_have_new_stalls = is_new and (baseline is not None or not is_synthetic)
        if launches or not (may_have_new_stalls or case.min_steps):
            return LengthRule()
        return LengthRule.to_find_out(case)


@dataclass(frozen=True)
class Options:
    """What the jobs of one call share."""

    run: str
    purpose: Purpose
    limit: TimeLimit
    launches: int | None
    trace: bool
    executors_jobs: Sequence[Job]  # all of tonight's jobs on this executor, so that they can compile together
