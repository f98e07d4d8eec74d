"""Try next the setting with the best chance of a real gain for each GPU second, until a limit is reached."""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from queue import SimpleQueue

import numpy as np

from pipeline.formatting import count
from pipeline.results import Params
from pipeline.tune.documents import Trial
from pipeline.tune.model import Model
from pipeline.tune.space import Point, Space

GAIN = 0.03  # a smaller one is not searched for
HOPE = 0.01  # the chance of one, over all settings, below which a quarter of the patience is enough
PATIENCE = 20

# Given a setting, the throughput to beat (None until a trial is ok) and the GPU seconds that it may spend.
Attempt = Callable[[Params, float | None, float], Trial]
# Compiles as many of the settings at once as it can, within the GPU seconds given, and returns how many.
Precompile = Callable[[list[Params], float], int]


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
    seed: int = 0
    precompile: Precompile | None = None
    ended: str = field(default="", init=False)  # why

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(self.seed)
        self._model = Model(self.space, self.history, self.memory, self._rng)
        self._running: dict[Point, float] = {}  # the seconds that each may spend

    @property
    def leader(self) -> Trial | None:
        return max((t for t in self.trials if t.state == "ok"), key=lambda t: t.throughput or 0, default=None)

    def trial_of(self, params: Params) -> Trial | None:
        point = self.space.point(params)
        return next((trial for trial in self.trials if self.space.point(trial.params) == point), None)

    def run(self, attempt: Attempt, workers: int = 1) -> Iterator[Trial]:
        """Yields each trial as it ends. Up to `workers` run side by side, and share what is left of the budget."""
        finished: SimpleQueue[tuple[Point, Trial | BaseException]] = SimpleQueue()

        def work(point: Point, to_beat: float | None, seconds: float) -> None:
            try:
                finished.put((point, attempt(self.space.params(point), to_beat, seconds)))
            except BaseException as error:
                finished.put((point, error))

        while True:
            while idle := workers - len(self._running):
                if isinstance(choice := self._choose(), str):
                    self.ended = choice
                    break
                point, cost = choice
                seconds = self._running[point] = min(self._left(), max(self._left() / idle, 4 * cost))
                arguments = (point, self._to_beat(), seconds)
                if workers == 1:  # in this thread, where an interrupt reaches it
                    work(*arguments)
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

    def _choose(self) -> tuple[Point, float] | str:
        """The next setting and the seconds that it should take, or why there is none."""
        stale = self._stale()
        if len(self.trials) + len(self._running) >= self.max_trials:
            return f"the limit of {count(int(self.max_trials), 'trial')} was reached"
        if stale >= self.patience:
            return f"{count(stale, 'trial')} in a row gained nothing"
        if self._left() <= 0:
            return "the GPU time ran out"
        tried = {self.space.point(trial.params) for trial in self.trials} | self._running.keys()
        if starts := [point for point in map(self.space.point, self.starts) if point and point not in tried]:
            return starts[0], 0

        # A running trial is taken to tie with the leader, so that the next one looks elsewhere.
        to_beat = self._to_beat()
        self._model.learn(self.trials + [Trial(params=self.space.params(p), throughput=to_beat) for p in self._running])
        untried = [point for point in self.space.sample(self._rng, self._model.fastest(2)) if point not in tried]
        points = np.array(untried)
        # Squared, as a trial that fails also teaches nothing about speed.
        if not untried or not (chance := self._model.chance_to_work(points) ** 2).any():
            return "no setting that might work was left to try"

        if time := self._model.time(points):
            chance *= 1e-12 + time.below(-math.log(to_beat) - GAIN if to_beat else time.mean.min())
            if to_beat and stale >= self.patience / 4 and chance.sum() < HOPE:
                return "no other setting is likely to gain"
        cost = self._model.cost(points, time)
        # A trial that takes the lead is run again to check its outputs, so it must fit twice.
        chance[2 * cost > self._left()] = 0
        if not chance.any():
            return "the GPU time ran out"
        # Cost counts for less as patience runs out, or a promising compile would be put off for ever.
        thrift = min(2 * (1 - (stale + 1) / self.patience), 1)
        worth = chance / (cost + 1e-3) ** thrift
        best = np.argmax(worth * self._rng.uniform(1, 1.001, len(worth)))  # ties owe nothing to the order of knobs
        if 3 * cost[chance.argmax()] > self._left() - 2 * cost[best]:  # the last call for the likeliest
            best = chance.argmax()
        if self.precompile and self._model.needs_compile(untried[best]):
            self._precompile(self.precompile, [untried[i] for i in (best, *np.argsort(-chance)) if chance[i]])
            return self._choose()
        return untried[best], cost[best]

    def _precompile(self, precompile: Precompile, likeliest: list[Point]) -> None:
        """A compile keeps few cores busy, so the next likeliest cost little beside it."""
        distinct: dict[Point | None, Point] = {}
        for point in filter(self._model.needs_compile, likeliest):
            distinct.setdefault(self.space.compiled(point), point)
        points = list(distinct.values())
        self._model.precompiled(
            points[: precompile([self.space.params(point) for point in points], 0.75 * self._left())]
        )

    def _to_beat(self) -> float | None:
        return self.leader.throughput if self.leader else None

    def _left(self) -> float:
        return self.left() - sum(self._running.values())

    def _stale(self) -> int:
        """How many trials have run since the last gain."""
        record, stale = 0.0, 0
        for trial in self.trials:
            stale += 1
            if trial.state == "ok" and (trial.throughput or 0) > record * (1 + GAIN):
                record, stale = trial.throughput or 0, 0
        return stale
