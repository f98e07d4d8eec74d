"""Measure one job: in turns with its baseline where its software has changed, and otherwise alone."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pipeline.environments import images
from pipeline.errors import SetupError
from pipeline.faults import Fault, FaultKind
from pipeline.formatting import quantity
from pipeline.gpus import discovery
from pipeline.launchers import own_metrics
from pipeline.launchers.servers import Servers
from pipeline.launchers.side import PreparedSide, Side
from pipeline.measure import baselines
from pipeline.measure.ab_test import ABTest
from pipeline.measure.alone import AloneRunner
from pipeline.measure.bench import Bench, leased
from pipeline.measure.compiling import compile_side_by_side
from pipeline.measure.evidence import outputs_change
from pipeline.measure.job_progress import JobProgress
from pipeline.measure.lengths import LengthRule
from pipeline.measure.pairs import PairRunner
from pipeline.measure.record import ResultBuilder
from pipeline.measure.side_runner import SideRunner
from pipeline.measure.stopping import StoppingRule
from pipeline.results import (
    SPEED,
    Baseline,
    MeasuredAlone,
    OutputsChange,
    Pairing,
    Params,
    Purpose,
    Result,
    Software,
    State,
    Unpaired,
    new_id,
    now,
)
from pipeline.suite import Case
from pipeline.time_limit import TimeLimit

log = logging.getLogger(__name__)

# These are the machine's or the night's, whichever side was running when they came.
_NO_SIDES_FAULT = (FaultKind.CONTAMINATED, FaultKind.THROTTLED, FaultKind.CANCELLED, FaultKind.OUT_OF_TIME)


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
    usual_seconds: float | None = None  # that it took on earlier nights

    @property
    def name(self) -> str:
        return f"{self.case.name} (tuned)" if self.tuned else self.case.name

    def side(self) -> Side:
        cache = new_id() if self.cold else ""
        return Side(self.case, self.tuned, revision=self.revision, cache=cache, trace_details=self.trace_details)


@dataclass(frozen=True)
class Options:
    """What the jobs of one call share."""

    run: str
    purpose: Purpose
    limit: TimeLimit
    launches: int | None
    trace: bool
    neighbours: Sequence[Job]  # all of tonight's jobs on this executor, so that they can compile together


class JobRunner:
    _plan: PreparedSide

    def __init__(self, job: Job, options: Options, servers: Servers, progress: JobProgress) -> None:
        self._job, self._options, self._servers, self._progress = job, options, servers, progress
        self._side, self._name = job.side(), job.name
        self._record = ResultBuilder(self._side, run=options.run, purpose=options.purpose)
        self._opponents: dict[str, PreparedSide | MeasuredAlone] = {}  # by hardware model

    def run(self, on_lease: Callable[[], None]) -> Result:
        """Lease a place, take the launches, and turn whatever goes wrong into the result's state."""
        gpu_seconds = 0.0
        try:
            self._progress.now_doing("preparing its files and its environment")
            to_import = self._prepare()
            self._progress.now_doing("importing, or waiting for the machine")
            with leased(self._plan, self._servers, self._options.limit, to_import) as bench:
                on_lease()
                started_at, hardware = now(), discovery.hardware(bench.lease.cards)
                try:
                    ending = {"reason": self._measure(bench, hardware.model)}
                finally:
                    gpu_seconds = bench.lease.gpu_seconds
                    self._record.result = self._record.result.but(started_at=started_at, hardware=hardware)
            own_metrics.require_named_metrics(self._job.case, self._record.result)
        except Fault as fault:
            ending = fault.fields
        except (OSError, SetupError) as error:
            ending = Fault(str(error)).fields
        except Exception as error:  # a fault of ours in one case must not cost the night its others
            log.exception("%s: internal error", self._name)
            ending = Fault(f"internal error: {error!r}").fields
        result = self._record.close(gpu_seconds=gpu_seconds, **ending)
        self._progress.end()
        summary = f"{quantity(result.mean_step, 's')} a step" if result.state is State.OK else result.state
        log.info("%s: %s; %s", self._name, summary, result.reason)
        for growth in result.growth:
            log.info("%s: %s", self._name, growth.sentence)
        return result

    def _prepare(self) -> list[PreparedSide]:
        """Build and restore all that a lease would otherwise wait for, and return the sides that will be launched."""
        # Before tonight's image is looked up, as that drops those that nothing keeps.
        for baseline in self._job.baselines:
            self._keep_image(f"baseline on {baseline.hardware}", baseline.software)
            self._keep_image(f"settled on {baseline.hardware}", baseline.settled)
        self._plan = PreparedSide.make(self._side, self._options.run, self._options.limit)
        self._keep_image("latest", self._plan.software)  # Tonight may make it a baseline.
        self._use(self._record)
        opponents = map(self._opponent, baselines.within_reach(self._job.case, self._job.baselines))
        return [self._plan, *(opponent for opponent in opponents if isinstance(opponent, PreparedSide))]

    def _keep_image(self, role: str, software: Software | None) -> None:
        variant = "tuned" if self._job.tuned else "default"
        images.keep_for(self._job.case, f"{variant}: {role}", software)

    def _use(self, record: ResultBuilder) -> None:
        """Make this the job's record. It holds the software at once, so that a failure too says what ran."""
        record.result = record.result.but(software=self._plan.software)
        self._record = record

    def _opponent(self, baseline: Baseline) -> PreparedSide | MeasuredAlone:
        """The baseline, restored with tonight's parameters, or else why there are to be no turns."""
        if baseline.hardware not in self._opponents:
            why = baselines.reason_not_to_pair(baseline, self._plan.software)
            opponent = baselines.measured_alone(why) if why else self._restore(baseline, self._job.case)
            self._opponents[baseline.hardware] = opponent
        return self._opponents[baseline.hardware]

    def _restore(self, baseline: Baseline, case: Case) -> PreparedSide | MeasuredAlone:
        side = Side(case, self._job.tuned, baseline.software, keeps_params=True, trace_details=self._job.trace_details)
        try:
            return PreparedSide.make(side, self._options.run, self._options.limit)
        except (Fault, OSError, SetupError) as error:
            self._options.limit.check()
            return baselines.measured_alone(Unpaired.CANNOT_RESTORE, Fault(str(error)).reason)

    def _measure(self, bench: Bench, model: str) -> str:
        """Fill the record, and return why measuring stopped."""
        self._progress.now_doing("compiling")
        compile_side_by_side(bench, (job.side() for job in self._options.neighbours), self._options.run)
        baseline = next((each for each in self._job.baselines if each.hardware == model), None)
        if baseline is None:
            return self._measure_alone(bench, None, baselines.measured_alone(Unpaired.NO_BASELINE))
        outcome: PreparedSide | MeasuredAlone | str = self._opponent(baseline)
        if isinstance(outcome, PreparedSide):
            log.info("measuring %s in turns with its baseline", self._name)
            outcome = self._take_turns(bench, baseline, outcome)
        if not isinstance(outcome, MeasuredAlone):
            return outcome
        has_failed = outcome.why is Unpaired.BASELINE_FAILED
        pairing = self._pair_with_earlier_params(bench, baseline) if has_failed else None
        reason = self._measure_alone(bench, baseline, outcome)
        if pairing:
            self._record.result = self._record.result.but(alone=None, pairing=pairing)
        return reason

    def _pair_with_earlier_params(self, bench: Bench, baseline: Baseline) -> Pairing | None:
        """Take turns with the parameters that the baseline ran with, since new code usually still accepts those."""
        case, options = self._job.case, self._options
        try:
            old = PreparedSide.make(Side(case, self._job.tuned, baseline.software), options.run, options.limit)
            params = case.params | old.side.case.params
            if params == case.params:
                return None
            runner = JobRunner(replace(self._job, case=case.but(params=params)), options, self._servers, self._progress)
            runner._plan = PreparedSide.make(runner._side, options.run, options.limit)
            log.info("measuring %s in turns with its baseline, both with the earlier parameters", self._name)
            runner._take_turns(bench, baseline, old)
        except Fault as fault:
            if fault.kind in _NO_SIDES_FAULT:
                raise
            return None
        paired = runner._record.close()
        return paired.pairing and paired.pairing.but(candidate=paired.but(pairing=None))

    def _measure_alone(self, bench: Bench, baseline: Baseline | None, alone: MeasuredAlone) -> str:
        log.info(
            "measuring %s%s", self._name, f" alone, as {alone.sentence}" if alone.why.leaves_change_unjudged else ""
        )
        self._use(ResultBuilder(self._side, run=self._options.run, purpose=self._options.purpose))
        lengths = self._lengths(baseline, is_new=alone.why is not Unpaired.SETTLED)
        self._progress.now_doing(lambda: f"launch {len(self._record.result.launches) + 1}")
        runner = AloneRunner(bench, self._record, lengths, self._options.trace)
        reason = runner.run(self._stopping_rule(bench, baseline, alone), self._options.launches)
        self._record.result = lengths.apply_to(self._record.result).but(alone=alone)
        return reason

    def _stopping_rule(self, bench: Bench, baseline: Baseline | None, alone: MeasuredAlone) -> StoppingRule:
        case = self._job.case
        # Whoever asks for more than the default precision wants it on every night.
        may_be_brief = alone.why is Unpaired.SETTLED and case.interval >= Case.model_fields["interval"].default
        usual_step = baseline.usual_step if baseline and may_be_brief else None
        return StoppingRule(case.interval, bench.shortest, usual_step, case.min_change_of(SPEED))

    def _lengths(self, baseline: Baseline | None, is_new: bool) -> LengthRule:
        if reason := self._job.long_launches or (baseline.long_launches if baseline else ""):
            return LengthRule(reason)
        case = self._job.case
        # A built-in on made-up data has no loader and no checkpoint. Only a change of its framework can bring a stall.
        is_known_even = not baseline and not case.target.runs_user_code and not case.params.get("data")
        is_checked = ((is_new and not is_known_even) or case.min_steps) and not self._options.launches
        return LengthRule.to_find_out(case) if is_checked else LengthRule()

    def _take_turns(self, bench: Bench, baseline: Baseline, opponent: PreparedSide) -> str | MeasuredAlone:
        """Fill the record from pairs and return why they stopped, or else return why it must be measured alone."""
        case = self._job.case
        test = self._run_test(bench, baseline, opponent)
        if test.pairs.a.fault and case.target.runs_user_code and not test.evidence.pairs:
            # A parameter and the code that takes it often arrive in one commit.
            params = baselines.params_for_old_code(self._side, baseline, test.pairs.a.record.result.defaults)
            restored = self._restore(baseline, case.but(params=params)) if params != case.params else None
            if isinstance(restored, PreparedSide):
                test = self._run_test(bench, baseline, restored)
        if fault := test.pairs.a.fault:
            return baselines.measured_alone(Unpaired.BASELINE_FAILED, fault.reason)
        if not test.evidence.pairs:
            return baselines.measured_alone(Unpaired.OUT_OF_TIME)

        other = test.lengths.apply_to(test.pairs.a.record.close(reason=test.method))
        tonight = test.lengths.apply_to(self._record.result)
        left_out = sorted(case.params.keys() - test.pairs.a.side.case.params.keys())
        outputs = outputs_change(other, tonight)
        if left_out and outputs is OutputsChange.CHANGED:
            outputs = OutputsChange.UNCHECKED
        pairing = Pairing(baseline=other, changes=test.evidence.changes(), outputs=outputs, left_out=left_out)
        self._record.result = tonight.but(pairing=pairing)
        reason = f"{test.method}, with its baseline"
        return f"{reason}; they are long, since {test.lengths.reason}" if test.lengths.reason else reason

    def _run_test(self, bench: Bench, baseline: Baseline, opponent: PreparedSide) -> ABTest:
        """Run the paired test. A fault of the baseline's own is left with its side, and any other is raised."""
        case, options = self._job.case, self._options
        old = SideRunner("the baseline", opponent.side, options.run)
        new = SideRunner(self._name, self._side, options.run, options.purpose)
        old.plan, new.plan = opponent, self._plan
        new.wants_trace, new.wants_energy = options.trace, True
        self._use(new.record)
        self._progress.now_doing(lambda: f"pair {len(self._record.result.launches) + 1}")
        lengths = self._lengths(baseline, is_new=not baselines.earlier_pairs_count(baseline, self._plan.software))
        test = ABTest(PairRunner(old, new), baselines.terms_of(case, baseline, self._plan.software), lengths)
        try:
            test.run(bench, bench.limit.within(case.timeout), limit_if_suspicious=bench.limit.within(2 * case.timeout))
        except Fault as fault:
            if not old.fault or fault.kind in _NO_SIDES_FAULT:
                raise
        return test
