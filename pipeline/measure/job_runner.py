"""Measure one job: in turns with its baseline where its software has changed, and otherwise alone."""

import logging
from collections.abc import Callable

from pipeline.environments import images
from pipeline.errors import SetupError
from pipeline.faults import Fault
from pipeline.formatting import quantity
from pipeline.gpus import discovery
from pipeline.launchers import own_metrics
from pipeline.launchers.servers import Servers
from pipeline.launchers.side import PreparedSide
from pipeline.measure import baselines
from pipeline.measure.alone import AloneRunner
from pipeline.measure.bench import Bench, leased
from pipeline.measure.compiling import compile_side_by_side
from pipeline.measure.job import Job, Options
from pipeline.measure.job_progress import JobProgress
from pipeline.measure.job_turns import JobTurns
from pipeline.measure.record import ResultBuilder
from pipeline.measure.stopping import StoppingRule
from pipeline.results import SPEED, Baseline, MeasuredAlone, Result, Software, State, Unpaired, now
from pipeline.suite.model import DEFAULT_INTERVAL

log = logging.getLogger(__name__)


class JobRunner:
    _plan: PreparedSide
    _turns: JobTurns

    def __init__(self, job: Job, options: Options, servers: Servers, progress: JobProgress) -> None:
        self._job, self._options, self._servers, self._progress = job, options, servers, progress
        self._side, self._name = job.side(), job.name
        self._record = ResultBuilder(self._side, run=options.run, purpose=options.purpose)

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
        self._start_record()
        self._turns = JobTurns(self._job, self._plan, self._options, self._progress)
        opponents = map(self._turns.opponent, baselines.within_reach(self._job.case, self._job.baselines))
        restored = [opponent for opponent in opponents if isinstance(opponent, PreparedSide)]
        self._progress.takes_turns = bool(restored)
        return [self._plan, *restored]

    def _keep_image(self, role: str, software: Software | None) -> None:
        variant = "tuned" if self._job.tuned else "default"
        images.keep_for(self._job.case, f"{variant}: {role}", software)

    def _start_record(self) -> None:
        """Begin an empty record. It holds the software at once, so that a failure too says what ran."""
        self._record = ResultBuilder(self._side, run=self._options.run, purpose=self._options.purpose)
        self._record.result = self._record.result.but(software=self._plan.software)

    def _measure(self, bench: Bench, model: str) -> str:
        """Fill the record, and return why measuring stopped."""
        self._progress.now_doing("compiling")
        compile_side_by_side(bench, (job.side() for job in self._options.executors_jobs), self._options.run)
        baseline = next((each for each in self._job.baselines if each.hardware == model), None)
        if baseline is None:
            return self._measure_alone(bench, None, baselines.measured_alone(Unpaired.NO_BASELINE))
        try:
            outcome = self._turns.take(bench, baseline)
        finally:  # If tonight's side has failed, that record holds its log.
            self._record = self._turns.record or self._record
        if not isinstance(outcome, MeasuredAlone):
            return outcome
        has_failed = outcome.why is Unpaired.BASELINE_FAILED
        pairing = self._turns.take_with_earlier_params(bench, baseline) if has_failed else None
        reason = self._measure_alone(bench, baseline, outcome)
        if pairing:
            self._record.result = self._record.result.but(alone=None, pairing=pairing)
        return reason

    def _measure_alone(self, bench: Bench, baseline: Baseline | None, alone: MeasuredAlone) -> str:
        log.info(
            "measuring %s%s", self._name, f" alone, as {alone.sentence}" if alone.why.leaves_change_unjudged else ""
        )
        self._start_record()
        is_new = alone.why is not Unpaired.SETTLED
        lengths = self._job.length_rule(baseline, is_new, self._options.launches)
        self._progress.now_doing(lambda: f"launch {len(self._record.result.launches) + 1}")
        runner = AloneRunner(bench, self._record, lengths, self._options.trace, self._job.wanted)
        reason = runner.run(self._stopping_rule(bench, baseline, alone), self._options.launches)
        self._record.result = lengths.apply_to(self._record.result).but(alone=alone)
        return reason

    def _stopping_rule(self, bench: Bench, baseline: Baseline | None, alone: MeasuredAlone) -> StoppingRule:
        case = self._job.case
        # Whoever asks for more than the default precision wants it on every night.
        may_be_brief = alone.why is Unpaired.SETTLED and case.interval >= DEFAULT_INTERVAL
        usual_step = baseline.usual_step if baseline and may_be_brief else None
        return StoppingRule(case.interval, bench.shortest, usual_step, case.min_change_of(SPEED))
