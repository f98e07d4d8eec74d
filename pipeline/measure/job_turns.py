"""Restore a job's baseline, and have tonight's software take turns with it."""

import logging
from dataclasses import replace

from pipeline.errors import SetupError
from pipeline.faults import Fault, FaultKind
from pipeline.launchers.side import PreparedSide, Side
from pipeline.measure import baselines
from pipeline.measure.ab_test import ABTest
from pipeline.measure.bench import Bench
from pipeline.measure.evidence import outputs_change
from pipeline.measure.job import Job, Options
from pipeline.measure.job_progress import JobProgress
from pipeline.measure.pairs import PairRunner
from pipeline.measure.record import ResultBuilder
from pipeline.measure.side_runner import SideRunner
from pipeline.results import Baseline, MeasuredAlone, OutputsChange, Pairing, Unpaired
from pipeline.suite import Case

log = logging.getLogger(__name__)

# These are the machine's or the night's, whichever side was running when they came.
_NO_SIDES_FAULT = (FaultKind.CONTAMINATED, FaultKind.THROTTLED, FaultKind.CANCELLED, FaultKind.OUT_OF_TIME)


class JobTurns:
    """`plan` is tonight's side of the job."""

    def __init__(self, job: Job, plan: PreparedSide, options: Options, progress: JobProgress) -> None:
        self.record: ResultBuilder | None = None  # of tonight's side, in the latest test
        self._job, self._plan, self._options, self._progress = job, plan, options, progress
        self._side = job.side()
        self._opponents: dict[str, PreparedSide | MeasuredAlone] = {}  # by hardware model

    def opponent(self, baseline: Baseline) -> PreparedSide | MeasuredAlone:
        """Return the baseline, restored with tonight's parameters, or else why there are to be no turns."""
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

    def take(self, bench: Bench, baseline: Baseline) -> str | MeasuredAlone:
        """Fill `record` from pairs and return why they stopped, or else return why the job must be measured alone."""
        opponent = self.opponent(baseline)
        if isinstance(opponent, MeasuredAlone):
            return opponent
        log.info("measuring %s in turns with its baseline", self._job.name)
        return self._take_against(bench, baseline, opponent)

    def take_with_earlier_params(self, bench: Bench, baseline: Baseline) -> Pairing | None:
        """Take turns with the parameters that the baseline ran with, since new code usually still accepts those."""
        case, options = self._job.case, self._options
        try:
            old = PreparedSide.make(Side(case, self._job.tuned, baseline.software), options.run, options.limit)
            params = case.params | old.side.case.params
            if params == case.params:
                return None
            job = replace(self._job, case=case.but(params=params))
            turns = JobTurns(job, PreparedSide.make(job.side(), options.run, options.limit), options, self._progress)
            log.info("measuring %s in turns with its baseline, both with the earlier parameters", job.name)
            turns._take_against(bench, baseline, old)
        except Fault as fault:
            if fault.kind in _NO_SIDES_FAULT:
                raise
            return None
        except (OSError, SetupError):  # Tonight's own parameters can still be measured.
            return None
        assert turns.record
        paired = turns.record.close()
        return paired.pairing and paired.pairing.but(candidate=paired.but(pairing=None))

    def _take_against(self, bench: Bench, baseline: Baseline, opponent: PreparedSide) -> str | MeasuredAlone:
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
        record = test.pairs.b.record
        tonight = test.lengths.apply_to(record.result)
        left_out = sorted(case.params.keys() - test.pairs.a.side.case.params.keys())
        outputs = outputs_change(other, tonight)
        if left_out and outputs is OutputsChange.CHANGED:
            outputs = OutputsChange.UNCHECKED
        pairing = Pairing(baseline=other, changes=test.evidence.changes(), outputs=outputs, left_out=left_out)
        record.result = tonight.but(pairing=pairing)
        reason = f"{test.method}, with its baseline"
        return f"{reason}; they are long, since {test.lengths.reason}" if test.lengths.reason else reason

    def _run_test(self, bench: Bench, baseline: Baseline, opponent: PreparedSide) -> ABTest:
        """Run the paired test. A fault of the baseline's own is left with its side, and any other is raised."""
        case, options = self._job.case, self._options
        old = SideRunner("the baseline", opponent.side, options.run)
        new = SideRunner(self._job.name, self._side, options.run, options.purpose)
        old.plan, new.plan = opponent, self._plan
        new.wants_trace, new.wants_energy = options.trace, True
        self.record = new.record
        new.record.result = new.record.result.but(software=self._plan.software)
        self._progress.now_doing(lambda: f"pair {len(new.record.result.launches) + 1}")
        is_new = not baselines.earlier_pairs_count(baseline, self._plan.software)
        lengths = self._job.length_rule(baseline, is_new, options.launches)
        test = ABTest(PairRunner(old, new), baselines.terms_of(case, baseline, self._plan.software), lengths)
        try:
            test.run(bench, bench.limit.within(case.timeout), limit_if_suspicious=bench.limit.within(2 * case.timeout))
        except Fault as fault:
            if not old.fault or fault.kind in _NO_SIDES_FAULT:
                raise
        return test
