"""The tune stage: search, hold the leader to a fresh A/B, and say what that did for the loss. No database."""

import contextlib
import logging
import zlib
from dataclasses import replace
from functools import partial

from pydantic import AwareDatetime, Field

from pipeline.errors import SetupError, nearest
from pipeline.faults import Fault
from pipeline.formatting import percent, quantity
from pipeline.gpus.leases import usable
from pipeline.gpus.telemetry import memory_used
from pipeline.launchers.side import Side
from pipeline.measure import Bench, compare, open_bench
from pipeline.measure.bench import leased
from pipeline.measure.record import ResultBuilder
from pipeline.measure.sequential import FEWEST_PAIRS
from pipeline.results import Comparison, Document, Params, Result, new_id
from pipeline.suite import Case
from pipeline.time_limit import TimeLimit
from pipeline.tune import Mode, Trial, Tuning
from pipeline.tune.documents import Recovery
from pipeline.tune.forecast import predicted
from pipeline.tune.journal import Journal
from pipeline.tune.knobs import changes, knobs_of, space_of
from pipeline.tune.outcome import gain_in, recovery, spelled
from pipeline.tune.search import PATIENCE, Search
from pipeline.tune.trials import TrialRunner, broken_limit, failed

log = logging.getLogger(__name__)

RESERVE = 0.15, 0.4  # the least and the most of the budget that is kept from the search, for the A/Bs
PAIRS = 12  # an A/B may cost about this many trials of each side
WORTH_A_GPU = 10  # start-ups that the budget must hold for each further GPU


class TuneRequest(Document):
    id: str = Field(default_factory=new_id)  # the same id resumes a tuning that was killed
    case: Case
    current: Params = {}  # the promoted setting, as in `Tuning.tuned`
    history: list[Trial] = []  # earlier trials of this case on this hardware, oldest first
    budget: float = 600  # GPU seconds, the final checks included
    deadline: AwareDatetime | None = None
    mode: Mode = "profile"
    max_trials: int = 100
    patience: int = PATIENCE  # stop after this many trials with no gain
    good: Result | None = None  # the last good night, where an incident triggered this


def tunable(case: Case) -> bool:
    return bool(knobs_of(case, case.gpus))


def tune(request: TuneRequest) -> Tuning:
    """A fault of the workload, the environment or the machine is the tuning's reason, never an exception."""
    case = request.case
    blank = Tuning(id=request.id, case=case.name, executor=case.executor.name, params=Side(case).blank().params)
    if not tunable(case):
        return blank.but(reason="Nothing was tuned: the case has no knobs.")
    if request.mode == "costmodel":
        return predicted(blank, case, request.history)
    journal = Journal(request.id)
    with journal.lock:
        tuning = journal.read() or blank
        if tuning.reason and not tuning.trials:  # it never got a GPU, so a later night orders it again
            tuning = blank
        if not tuning.reason:
            tuning = _Session(request, tuning, journal).run()
            journal.write(tuning)
        return tuning


class _Session:
    def __init__(self, request: TuneRequest, tuning: Tuning, journal: Journal) -> None:
        self.request, self.case, self.tuning, self.journal = request, request.case, tuning, journal
        self._benches: list[Bench] = []
        self._items = 1.0  # of the winner's step, over the default's
        self._spent = tuning.gpu_seconds  # on benches that are no longer held

    @property
    def spent(self) -> float:
        return self._spent + sum(bench.lease.gpu_seconds for bench in self._benches)

    @property
    def left(self) -> float:
        """GPU seconds, by the budget and by the deadline."""
        gpus = sum(len(bench.lease.cards) for bench in self._benches) or 1
        return min(self.request.budget - self.spent, TimeLimit.at(self.request.deadline).left * gpus)

    def run(self) -> Tuning:
        try:
            with contextlib.ExitStack() as stack:
                bench = self._hold(stack, open_bench(self.case, deadline=self.request.deadline, run=self.journal.run))
                lab = self._begin(bench)
                reason = self._contest(bench, lab, self._search(bench, lab))
        except (Fault, OSError, SetupError) as error:
            reason = f"Nothing was tuned: {error}."
        if self.request.good:
            self._note(recovery=self._recovery(self.request.good))
        return self.tuning.but(reason=reason, gpu_seconds=self.spent)

    def _hold(self, stack: contextlib.ExitStack, opening: contextlib.AbstractContextManager[Bench]) -> Bench:
        def release() -> None:
            self._spent += self._benches.pop().lease.gpu_seconds

        self._benches.append(stack.enter_context(opening))
        stack.callback(release)
        return self._benches[-1]

    def _note(self, **fields: object) -> None:
        self.tuning = self.tuning.but(gpu_seconds=self.spent, **fields)
        self.journal.write(self.tuning)

    def _begin(self, bench: Bench) -> TrialRunner:
        lab, record = TrialRunner(bench, self.journal.run), ResultBuilder(Side(self.case), run=self.journal.run)
        if self.left <= 0:
            raise Fault("the GPU time ran out")
        try:
            lab.learn_default(bench, record, self.left / (len(bench.lease.cards) or 1))
        except Fault as fault:
            seen = record.close()
            trial = failed(Trial(params={}, log=seen.artifacts.get("log", "")), fault)
            self._note(trials=[trial], hardware=seen.hardware, software=seen.software)
            raise Fault(f"the default setting did not run ({fault})") from None
        found, before = lab.reference, self.tuning
        if unknown := sorted(self.case.tune_limits.keys() - found.metrics.keys()):
            raise Fault(f"tune_limits: a trial has no {unknown[0]!r}; {nearest(unknown[0], list(found.metrics))}")
        # Trials from before an interruption count only if they measured the same thing.
        same = all(getattr(before, name) == getattr(found, name) for name in ("params", "hardware", "software"))
        self._note(params=found.params, hardware=found.hardware, software=found.software, trials=before.trials * same)
        return lab

    def _search(self, bench: Bench, lab: TrialRunner) -> Search:
        request, cards = self.request, bench.lease.cards
        space = space_of(self.case, len(cards), lab.default, checkable=bool(lab.reference.fingerprint))
        default = {knob.name: lab.default.get(knob.name) for knob in space.knobs}
        self._note(default=default, best=default | request.current)
        with contextlib.ExitStack() as stack:
            self._take_free_gpus(stack, bench, lab, most=space.size)
            workers = lab.idle.qsize()
            search = Search(
                space,
                starts=[self.tuning.best, default],
                trials=[trial for trial in self.tuning.trials if space.point(trial.params)],
                history=request.history,
                memory=self.case.tune_limits.get("peak_memory") or (sum(memory_used(cards)) if cards else None),
                left=lambda: self.left - self._reserve(search, bench),
                max_trials=request.max_trials,
                patience=request.patience,
                seed=zlib.crc32(request.id.encode()),
                precompile=partial(lab.precompile, bench) if workers == 1 and lab.room_to_compile(bench) else None,
            )
            for trial in search.run(lab.attempt, workers):
                self._note(trials=list(search.trials))
                setting, step = spelled(changes(trial.params, default)), quantity(trial.step_time, "s")
                log.info("trial %d, %s: %s; %s", len(search.trials), setting, trial.state, trial.reason or step)
        return search

    def _take_free_gpus(self, stack: contextlib.ExitStack, bench: Bench, lab: TrialRunner, most: float) -> None:
        cards = len(bench.lease.cards)
        most = min(most, len(usable(self.case)) // (cards or 1), self.left / bench.lease.gpu_seconds / WORTH_A_GPU)
        with contextlib.suppress(Fault):  # the others are busy
            while len(self._benches) + 1 <= most and not self.case.exclusive:
                with contextlib.ExitStack() as taken:
                    free = self._hold(taken, leased(bench.plan, bench.servers, TimeLimit().within(0.1)))
                    free.wait_until_alone(free.limit)
                    lab.idle.put(replace(free, limit=bench.limit))
                    stack.push(taken.pop_all())

    def _reserve(self, search: Search, bench: Bench) -> float:
        """The GPU seconds that the A/Bs will need, going by the start-ups of the first trial and of the leader."""
        startups = [trial.setup_time or 0 for trial in (*search.trials[:1], search.leader) if trial]
        pair = (sum(startups) + 3 * bench.shortest) * (len(bench.lease.cards) or 1)
        duels = 1 + bool(self.request.current) + bool(self.request.good)
        total = self.spent + self.left
        return min(max(FEWEST_PAIRS * 1.2 * pair * duels, RESERVE[0] * total), RESERVE[1] * total)

    def _contest(self, bench: Bench, lab: TrialRunner, search: Search) -> str:
        """Promote the leader if it beats the default and the present setting afresh. Returns the outcome."""
        current, leader, tuning = self.request.current, search.leader, self.tuning
        default, present = search.trial_of(tuning.default), search.trial_of(tuning.best)
        rivals: list[tuple[str, Params, Trial | None]] = [("the default", {}, default)]
        if current and present and present.failed:
            log.info("the present tuned setting no longer works: %s", present.reason)
            present = default
            self._note(best=tuning.default)
        elif current:
            rivals.append(("the present tuned setting", current, present))
        self._note(default_step_time=default and default.step_time, best_step_time=present and present.step_time)
        if leader is None:
            return f"Nothing won: no setting ran{' within the limits' * bool(self.case.tune_limits)}; {search.ended}."
        tuned = changes(leader.params, tuning.default)
        for name, _, rival in reversed(rivals):
            if rival and (leader.throughput or 0) <= (rival.throughput or 0) * (1 + self.case.min_change):
                within = f", and within the limits {spelled(tuned)} is fastest" * bool(rival.over_limit)
                return f"Nothing won: no setting beat {name}{within}; {search.ended}."

        duels, self._items = [], leader.items / lab.items
        for index, (name, setting, rival) in enumerate(rivals):
            log.info("A/B of %s against %s", spelled(tuned), name)
            enough = PAIRS * (leader.gpu_seconds + (rival or leader).gpu_seconds + 4 * bench.shortest)
            seconds = min(self.left / (len(rivals) - index), enough) / (len(bench.lease.cards) or 1)
            duels.append(duel := self._compare(Side(self.case, setting), Side(self.case, tuned), seconds, bench))
            if broken := broken_limit(self.case, duel.b):
                return f"Nothing won: {spelled(tuned)} led the search, but in a fresh A/B {broken[1]}."
            items = leader.items / (rival.items if rival and rival.throughput else lab.items)
            gain, least = gain_in(duel, items), gain_in(duel, items, surely=True)
            if (least or 0) <= 0 or (gain or 0) <= self.case.min_change:
                seen = ", ".join(filter(None, [percent(gain), duel.reason]))
                return f"Nothing won: {spelled(tuned)} led the search, but did not beat {name} in a fresh A/B ({seen})."
        verified, duel = bool(lab.reference.fingerprint), duels[0]
        self.tuning = self.tuning.but(
            best=leader.params,
            tuned=tuned,
            promoted=True,
            verified=verified,
            gain=gain_in(duel, self._items),
            default_step_time=duel.a.value("step_time"),
            best_step_time=duel.b.value("step_time"),
        )
        outputs = "the same outputs" if verified else "outputs unverified, as the default has none that repeat"
        return f"{spelled(tuned)} won: throughput {percent(self.tuning.gain)} over the default, with {outputs}."

    def _compare(self, a: Side, b: Side, seconds: float, bench: Bench | None = None) -> Comparison:
        least, deadline = self.case.min_change, self.request.deadline
        return compare(a, b, budget=seconds, threshold=least, deadline=deadline, run=self.journal.run, bench=bench)

    def _recovery(self, good: Result) -> Recovery:
        """Measures what the winner gained on the good night's software, where that differs from today's."""
        tuning, then = self.tuning, None
        if tuning.promoted and good.software.python and good.software != tuning.software and self.left > 0:
            log.info("A/B of the winner against the default on the last good software")
            old = self._compare(
                Side(self.case, {}, good.software),
                Side(self.case, tuning.tuned, good.software),
                min(self.left, self.spent) / (self.case.gpus or 1),
            )
            self._spent += old.gpu_seconds
            then = gain_in(old, self._items)
        return recovery(tuning, good, then, self.request.history)
