"""Cost-aware Bayesian optimisation with constraints: try next the best chance of a real gain for each GPU second.

The acquisition function is the probability of improvement per unit cost, with cost cooling:

    score(x) = P(x works)^2  P(x beats the leader by MIN_GAIN)  /  cost(x)^a

P(x works) is squared, as a trial that fails also teaches nothing about speed. The exponent a is 1 until half of the
patience is spent, and then falls to 0, or a promising compile would be put off for ever.
"""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from pipeline.formatting import count
from pipeline.results import Params
from pipeline.tune import constants
from pipeline.tune.documents import Trial, TrialState
from pipeline.tune.model import Model
from pipeline.tune.outcome import Target
from pipeline.tune.space import Point, Space

# Runs a trial, given its setting, the throughput to beat (None until a trial is ok) and the GPU seconds it may spend.
Attempt = Callable[[Params, float | None, float], Trial]
# Compiles the first few of the settings at once, within the GPU seconds given, and returns how many. It may be none.
Precompile = Callable[[list[Params], float], int]

_OUT_OF_TIME = "the GPU time ran out"
_LAUNCHES_OF_A_LEADER = 2  # A trial that takes the lead is run again, to check its outputs.


class _Choice(NamedTuple):
    point: Point
    cost: float  # the seconds that its trial should take


class _Stop(NamedTuple):
    reason: str


@dataclass
class Search:
    space: Space
    starts: list[Params]  # tried first, in this order
    trials: list[Trial] = field(default_factory=list)  # those already run, which a resumed search begins with
    history: list[Trial] = field(default_factory=list)  # of earlier tunings: evidence, but never a winner
    memory: float | None = None  # the most that a setting may use
    left: Callable[[], float] = lambda: 1e9  # GPU seconds
    max_trials: float = math.inf
    patience: float = math.inf
    target: Target | None = None  # The search ends once its leader has reached it.
    seed: int = 0
    precompile: Precompile | None = None
    ended: str = field(default="", init=False)  # why it stopped

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(self.seed)
        self._model = Model(self.space, self.history, self.memory, self._rng)
        self._running: dict[Point, float] = {}  # the seconds that each may spend

    @property
    def leader(self) -> Trial | None:
        """The fastest trial that is ok."""
        passed = [trial for trial in self.trials if trial.state == TrialState.OK]
        return max(passed, key=lambda trial: trial.throughput or 0, default=None)

    @property
    def reached_target(self) -> bool:
        return bool(self.target and self.leader and self.target.is_reached_by(self.leader))

    def trial_of(self, params: Params) -> Trial | None:
        point = self.space.point(params)
        return next((trial for trial in self.trials if self.space.point(trial.params) == point), None)

    def run(self, attempt: Attempt, workers: int = 1) -> Iterator[Trial]:
        """Yield each trial as it ends. Up to `workers` run side by side, and share what is left of the budget."""
        finished: SimpleQueue[tuple[Point, Trial | BaseException]] = SimpleQueue()

        def work(point: Point, to_beat: float | None, seconds: float) -> None:
            try:
                finished.put((point, attempt(self.space.params(point), to_beat, seconds)))
            except BaseException as error:
                finished.put((point, error))

        while True:
            while idle_workers := workers - len(self._running):
                choice = self._choose()
                if isinstance(choice, _Stop):
                    self.ended = choice.reason
                    break
                left = self._seconds_left()
                seconds = min(left, max(left / idle_workers, constants.COST_OVERRUN * choice.cost))
                self._running[choice.point] = seconds
                arguments = (choice.point, self._to_beat(), seconds)
                if workers == 1:
                    work(*arguments)  # It runs in this thread, where an interrupt reaches it.
                else:
                    threading.Thread(target=work, args=arguments, daemon=True).start()
            if not self._running:
                return
            point, outcome = finished.get()
            del self._running[point]
            if isinstance(outcome, BaseException):
                raise outcome
            self.trials.append(outcome)
            yield outcome

    def _choose(self) -> _Choice | _Stop:
        """The next setting to try, or why there is none."""
        if stop := self._limit_reached():
            return stop
        tried = {self.space.point(trial.params) for trial in self.trials} | self._running.keys()
        for point in map(self.space.point, self.starts):
            if point and point not in tried:
                return _Choice(point, cost=0)

        # The constant liar: a running trial is taken to tie with the leader, so that the next one looks elsewhere.
        lies = [Trial(params=self.space.params(point), throughput=self._to_beat()) for point in self._running]
        self._model.learn(self.trials + lies)
        candidates = self.space.sample(self._rng, near=self._model.fastest(2))
        return self._acquire([point for point in candidates if point not in tried])

    def _limit_reached(self) -> _Stop | None:
        if self.reached_target:
            return _Stop("the loss was won back")
        if len(self.trials) + len(self._running) >= self.max_trials:
            return _Stop(f"the limit of {count(int(self.max_trials), 'trial')} was reached")
        if (fruitless := self._trials_since_gain()) >= self.patience:
            return _Stop(f"{count(fruitless, 'trial')} in a row gained nothing")
        return _Stop(_OUT_OF_TIME) if self._seconds_left() <= 0 else None

    def _acquire(self, candidates: list[Point]) -> _Choice | _Stop:
        """Maximise the acquisition function. Each array has one entry for each candidate."""
        points = np.array(candidates)
        chance = self._model.chance_to_work(points) ** 2 if candidates else np.zeros(0)
        if not chance.any():
            return _Stop("no setting that might work was left to try")

        to_beat = self._to_beat()
        log_time = self._model.log_time(points)
        if log_time:
            target = -math.log(to_beat) - constants.MIN_GAIN if to_beat else log_time.mean.min()
            chance *= constants.LEAST_CHANCE + log_time.chance_below(target)
            waited_enough = self._trials_since_gain() >= self.patience * constants.PATIENCE_WITHOUT_HOPE
            if to_beat and waited_enough and chance.sum() < constants.LEAST_HOPE:
                return _Stop("no other setting is likely to gain")

        cost = self._model.cost(points, log_time)
        chance[_LAUNCHES_OF_A_LEADER * cost > self._seconds_left()] = 0
        if not chance.any():
            return _Stop(_OUT_OF_TIME)
        best = self._best_for_its_cost(chance, cost)

        if self._model.needs_compile(candidates[best]):
            likeliest = [candidates[index] for index in (best, *np.argsort(-chance)) if chance[index]]
            if self._precompile(likeliest):
                return self._choose()  # Those settings are cheaper now, and time has passed.
        return _Choice(candidates[best], cost[best])

    def _best_for_its_cost(self, chance: np.ndarray, cost: np.ndarray) -> int:
        patience_left = 1 - (self._trials_since_gain() + 1) / self.patience
        cost_exponent = min(2 * patience_left, 1)
        scores = chance / (cost + constants.SHORTEST_SECONDS) ** cost_exponent
        best = int(np.argmax(scores * self._rng.uniform(1, constants.TIE_BREAK, len(scores))))

        # If the likeliest setting would no longer fit afterwards with a launch to spare, this is its last chance.
        likeliest = int(chance.argmax())
        left_afterwards = self._seconds_left() - _LAUNCHES_OF_A_LEADER * cost[best]
        return likeliest if (_LAUNCHES_OF_A_LEADER + 1) * cost[likeliest] > left_afterwards else best

    def _precompile(self, likeliest: list[Point]) -> int:
        """Compile the first few settings at once, and return how many. One compile keeps few cores busy."""
        if not self.precompile:
            return 0
        one_for_each_compile: dict[Point | None, Point] = {}
        for point in filter(self._model.needs_compile, likeliest):
            one_for_each_compile.setdefault(self.space.compile_key(point), point)
        points = list(one_for_each_compile.values())
        settings = [self.space.params(point) for point in points]
        compiled = self.precompile(settings, constants.PRECOMPILE_SHARE * self._seconds_left())
        self._model.note_precompiled(points[:compiled])
        return compiled

    def _to_beat(self) -> float | None:
        return self.leader.throughput if self.leader else None

    def _seconds_left(self) -> float:
        """The GPU seconds that no running trial may still spend."""
        return self.left() - sum(self._running.values())

    def _trials_since_gain(self) -> int:
        record, since = 0.0, 0
        for trial in self.trials:
            since += 1
            throughput = trial.throughput or 0
            if trial.state == TrialState.OK and throughput > record * (1 + constants.MIN_GAIN):
                record, since = throughput, 0
        return since
