"""The tune stage: search, hold the leader to fresh A/Bs, and say what that did for the loss. It uses no database."""

import contextlib
import logging
import zlib

from pipeline.errors import SetupError, nearest
from pipeline.faults import Fault, FaultKind
from pipeline.formatting import quantity
from pipeline.gpus import telemetry
from pipeline.launchers.side import Side
from pipeline.masking import mask_text
from pipeline.measure import Bench, compare, open_bench
from pipeline.measure.record import ResultBuilder
from pipeline.results import Result
from pipeline.snapshots import same_software
from pipeline.suite import Case
from pipeline.tune.budget import Budget, gpus_of
from pipeline.tune.documents import Mode, Trial, TrialState, Tuning
from pipeline.tune.forecast import predict
from pipeline.tune.journal import Journal
from pipeline.tune.knobs import changes, describe_setting, knobs_of, secret_knob, space_of
from pipeline.tune.leads import first_settings
from pipeline.tune.outcome import Target, gain_in, recovery, target_of
from pipeline.tune.outputs import Reference, run_reference
from pipeline.tune.playoff import Playoff
from pipeline.tune.precompile import Precompiler
from pipeline.tune.promotion import Promotion
from pipeline.tune.request import TuneRequest
from pipeline.tune.search import Search
from pipeline.tune.space import Space
from pipeline.tune.survey import NoFramework
from pipeline.tune.trials import TrialRunner, failed
from pipeline.tune.unaided import in_terms_of, including, is_unaided, may_use_a_framework, offered_knobs

__all__ = ["TuneRequest", "tunable", "tune"]

log = logging.getLogger(__name__)


def tunable(case: Case, measured: Result | None = None) -> bool:
    """Whether a tuning of the case is worth starting. Pass a recent result if there is one, as its profile may tell."""
    if is_unaided(case):
        return may_use_a_framework(case, measured)
    return bool(knobs_of(case, case.gpus))


def tune(request: TuneRequest, bench: Bench | None = None) -> Tuning:
    """Run a tuning, or go on with it if this very request was interrupted. One that has ended is measured afresh.

    A fault of the workload, the environment or the machine becomes the tuning's reason, and is never raised.
    A caller that holds the case's bench must pass it, and the whole of its lease then counts against the budget.
    """
    case = request.case
    tuning = Tuning(id=request.id, case=case.name, executor=case.executor.name, params=case.target.series_params())
    if not tunable(case):
        tuning = tuning.but(reason="Nothing was tuned: the case has no knobs.")
    elif knob := secret_knob(case):
        problem = f"the knob {knob} holds a secret, and tuned settings are stored"
        tuning = tuning.but(reason=f"Nothing was tuned: {problem}. Give the secret a parameter of its own.")
    elif request.mode == Mode.COSTMODEL:
        tuning = predict(tuning, case, request.history)
    else:
        journal = Journal(request)
        with journal.lock:
            tuning = _Session(request, journal.read() or tuning, journal).run(bench)
    return tuning.without_secrets()


class _Session:
    """One tuning that measures. It writes the journal after every trial."""

    def __init__(self, request: TuneRequest, tuning: Tuning, journal: Journal) -> None:
        self._request, self._case = request, request.case
        self._tuning, self._journal = tuning, journal
        self._budget = Budget(request.budget, request.deadline, already_spent=tuning.gpu_seconds)

    def run(self, held: Bench | None) -> Tuning:
        request, run = self._request, self._journal.run
        items_ratio = 1.0  # of the leader's step over the default's
        try:
            opening = open_bench(self._case, deadline=request.deadline, run=run, revision=request.revision)
            with self._budget.holding(contextlib.nullcontext(held) if held else opening) as bench:
                reference = self._run_default(bench)
                if leader := self._find_winner(bench, reference):
                    items_ratio = leader.items / reference.items
        except (Fault, OSError, SetupError) as error:
            self._tuning = self._tuning.but(reason=f"Nothing was tuned: {error}.")
        if request.good:
            gain_before_loss = self._gain_before_loss(request.good, items_ratio)
            history = in_terms_of(self._tuning.default, request.history)
            won_back = recovery(self._tuning, request.good, gain_before_loss, history)
            self._tuning = self._tuning.but(recovery=won_back)
        self._save()
        return self._tuning

    def _save(self, **fields: object) -> None:
        """Change the tuning, and write it to the journal."""
        self._tuning = self._tuning.but(gpu_seconds=self._budget.spent, **fields)
        self._journal.write(self._tuning)

    def _run_default(self, bench: Bench) -> Reference:
        """Learn the default's parameters and outputs, and what it runs on."""
        if self._budget.left <= 0:
            raise Fault("the GPU time ran out", FaultKind.OUT_OF_TIME)
        record = ResultBuilder(Side(self._case), run=self._journal.run)
        try:
            reference = run_reference(bench, bench.limit.within(self._budget.left / gpus_of(bench)), record)
        except Fault as fault:
            seen = record.close()
            trial = failed(Trial(params={}, log=seen.artifacts.get("log", "")), fault)
            self._save(trials=[trial], hardware=seen.hardware, software=seen.software)
            raise Fault(f"the default setting did not run ({fault})", fault.kind) from None
        except NoFramework as error:
            seen = record.close()
            self._save(hardware=seen.hardware, software=seen.software)
            raise self._no_knobs(str(error)) from None

        result = reference.result
        if unknown := sorted(self._case.tune_limits.keys() - result.metrics.keys()):
            raise Fault(f"tune_limits: a trial has no {unknown[0]!r}; {nearest(unknown[0], list(result.metrics))}")
        # Trials from before an interruption count only if they measured the same thing.
        today = self._tuning.but(params=result.params, hardware=result.hardware, software=result.software)
        measured_the_same = today.without_secrets() == self._tuning
        self._tuning = today
        self._save(trials=today.trials if measured_the_same else [])
        return reference

    def _no_knobs(self, why: str) -> Fault:
        """Record that the default ran, so that the incident does not order this tuning again, and return its end."""
        self._save(trials=[Trial(params={}, state=TrialState.UNSUPPORTED, reason=why)])
        return Fault(f"the case lists no knobs under `tune`, and {why}", FaultKind.UNSUPPORTED)

    def _space(self, bench: Bench, reference: Reference) -> Space:
        offered = including(offered_knobs(reference.survey), [self._request.current]) if reference.survey else []
        space = space_of(self._case, len(bench.lease.cards), reference.params, reference.has_outputs, offered)
        if reference.survey and space.size == 1:
            raise self._no_knobs("its profile shows nothing that a runtime knob could speed up")
        log.info("tuning %s", ", ".join(knob.name for knob in space.knobs if len(knob.values) > 1))
        return space

    def _find_winner(self, bench: Bench, reference: Reference) -> Trial | None:
        """Search, decide the tuning by fresh A/Bs, and return the search's leader."""
        space = self._space(bench, reference)
        default = {knob.name: reference.params.get(knob.name) for knob in space.knobs}
        self._save(default=default, best=default | self._request.current)

        promotion = Promotion(self._request, bench, self._budget, reference, self._journal.run)
        search = self._search(space, promotion, target=target_of(self._request))
        decided = promotion.decide(self._tuning, search)
        if search.reached_target and not decided.promoted:
            # The host may just be faster today than on the good night, so that any setting seems to be enough.
            beaten = search.leader.params if search.leader else None
            search = self._search(space, promotion, target=None)
            # A second A/B of the same setting would double its chance of a lucky win.
            if not search.leader or search.leader.params != beaten:
                decided = promotion.decide(self._tuning, search)
        self._tuning = decided.but(trials=list(search.trials))
        return search.leader

    def _search(self, space: Space, promotion: Promotion, target: Target | None) -> Search:
        request, bench, reference = self._request, promotion.bench, promotion.reference
        default, present = self._tuning.default, self._tuning.best
        leads = first_settings(space, present, request.changed_operations)
        # A lead that reaches the target meets the default in its A/B, which saves the default's trial.
        starts = [*leads, default] if target else [present, default, *leads]
        playoff = Playoff(bench, self._budget, reference)

        with self._budget.with_free_gpus(bench, most=space.size) as benches:
            precompiler = Precompiler(bench, reference)
            long_launches = bool(request.good and request.good.long_launches)
            runner = TrialRunner(benches, reference, precompiler, self._journal.run, long_launches)
            search: Search = Search(
                space,
                starts=starts,
                trials=[trial for trial in in_terms_of(default, self._tuning.trials) if space.point(trial.params)],
                history=in_terms_of(default, request.history),
                memory=self._memory_limit(bench),
                left=lambda: self._budget.left - playoff.reserve(search) - promotion.reserve(search),
                max_trials=request.max_trials,
                patience=request.patience,
                target=target,
                seed=zlib.crc32(request.id.encode()),
                # Compiles beside a trial on another GPU would take its cores, and disturb its timing.
                precompile=precompiler.compile if len(benches) == 1 else None,
            )
            for trial in search.run(runner.attempt, workers=len(benches)):
                self._save(trials=list(search.trials))
                setting = mask_text(describe_setting(changes(trial.params, default)))
                note = trial.reason or quantity(trial.step_time, "s")
                log.info("trial %d, %s: %s; %s", len(search.trials), setting, trial.state, note)
        if not search.reached_target:
            # A playoff is about the last few percent, while an A/B that runs out of time loses the whole gain.
            playoff.hold(search, self._budget.left - promotion.needed(search))
            self._save(trials=list(search.trials))
        return search

    def _memory_limit(self, bench: Bench) -> float | None:
        """The most memory that a setting may use: the case's own limit, or else all that the card has."""
        if limit := self._case.tune_limits.get("peak_memory"):
            return limit
        if not bench.lease.cards:
            return None
        used_bytes, free_bytes = telemetry.memory_used(bench.lease.cards)
        return used_bytes + free_bytes

    def _gain_before_loss(self, good: Result, items_ratio: float) -> float | None:
        """Measure what the winner gains on the good night's software, if that is known and differs from today's."""
        tuning, budget = self._tuning, self._budget
        if not tuning.promoted or budget.left <= 0:
            return None
        if not good.software.is_recorded or same_software(good.software, tuning.software):
            return None
        log.info("A/B of the winner against the default on the last good software")
        comparison = compare(
            Side(self._case, {}, good.software, keeps_params=True),
            Side(self._case, tuning.tuned, good.software, keeps_params=True),
            budget=min(budget.left, budget.spent) / ((self._case.gpus or 1) * self._case.nodes),
            threshold=self._case.min_change,
            deadline=self._request.deadline,
            run=self._journal.run,
            like=good,
            all_metrics=False,
        )
        budget.charge(comparison.gpu_seconds)
        return gain_in(comparison, items_ratio)
