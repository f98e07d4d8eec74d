"""What trials say about the settings not yet tried: their speed, their cost, and whether they fit and work."""

import math
from collections.abc import Iterator

import numpy as np

from pipeline.tune.documents import Trial
from pipeline.tune.space import Point, Space
from pipeline.tune.surface import Belief, Observation, Prior, Surface

LATEST = 100  # the most settings learnt from, of earlier tunings and of today each: fitting takes cubic time
STEPS = 3  # that a trial is expected to take
HOPELESS = 0.1  # a setting less likely than this to work is not tried
COMPILE, CACHED_COMPILE = 45, 8  # seconds on top of a plain start-up: a first guess, which the trials then correct

# Times and sizes are modelled as logarithms, so 0.2 is about 20%.
_PRIORS = {
    "time": Prior(effect=0.2, noise=0.025),
    "memory": Prior(effect=0.2, noise=0.02),
    "setup": Prior(effect=0.15, noise=0.15),
    "fault": Prior(effect=0.3, noise=0.15, level=-0.5),  # 1 where a setting fails, and -1 where it works
}


class Model:
    def __init__(self, space: Space, history: list[Trial], memory: float | None, rng: np.random.Generator) -> None:
        """`memory` is the most that a setting may use, where that is known."""
        self._space, self._memory = space, memory
        self._surfaces = {name: Surface(space, prior, rng) for name, prior in _PRIORS.items()}
        self._earlier = self._placed(history)
        self._today: list[tuple[Point, Trial]] = []
        self._precompiled: set[Point | None] = set()

    def learn(self, trials: list[Trial]) -> None:
        self._today = self._placed(trials)

    @property
    def items(self) -> float:
        """How many one step processes."""
        return next((trial.items for _, trial, _ in self._rows() if trial.throughput), 1)

    def fastest(self, count: int) -> list[Point]:
        """The best of today's settings and of the earlier ones."""
        ranked = [sorted(rows, key=lambda row: -(row[1].throughput or 0)) for rows in (self._today, self._earlier)]
        return [point for rows in ranked for point, _ in rows[:count]]

    def time(self, points: np.ndarray) -> Belief | None:
        """Of one item."""
        seen = [Observation(p, -math.log(t.throughput), old) for p, t, old in self._rows() if t.throughput]
        return self._predict("time", seen, points)

    def memory(self, points: np.ndarray) -> Belief | None:
        seen = []
        for point, trial, old in self._rows():
            if trial.state == "out_of_memory" and self._memory:
                seen.append(Observation(point, math.log(self._memory), old, at_least=True))
            elif trial.peak_memory:
                seen.append(Observation(point, math.log(trial.peak_memory), old))
        return self._predict("memory", seen, points)

    def chance_to_work(self, points: np.ndarray) -> np.ndarray:
        """That a setting runs, gives the right outputs and keeps to the limits."""
        chance = np.ones(len(points))
        if self._memory and (memory := self.memory(points)):
            chance *= memory.below(math.log(self._memory))
        seen = []
        for point, trial, old in self._rows():
            too_big = trial.state == "out_of_memory" or trial.over_limit == "peak_memory"
            if not (too_big and self._memory):
                seen.append(Observation(point, 1 if trial.failed else -1, old))
            if too_big and not old:
                chance[self._space.at_least_as_hungry(points, point)] = 0
        if any(each.value > 0 for each in seen) and (fault := self._predict("fault", seen, points)):
            works = fault.below(0)
            # One fault may be chance, and an earlier tuning's may have been mended since.
            hopeless = HOPELESS * (sum(each.value > 0 and not each.earlier for each in seen) >= 3)
            chance *= np.where(works < hopeless, 0, works)
        return chance

    def precompiled(self, points: list[Point]) -> None:
        self._precompiled |= set(map(self._space.compiled, points))

    def needs_compile(self, point: Point) -> bool:
        done = {self._space.compiled(tried) for tried, _ in self._today}
        return self._space.compiled(point) not in {None, *done, *self._precompiled}

    def cost(self, points: np.ndarray, time: Belief | None) -> np.ndarray:
        """The seconds that a trial should take, given the `time` of the same points.

        One very cheap value makes a surface expect the others to be as much dearer, which would price them out of
        any budget untried. So neither part is put above the dearest that was seen, but for a compile.
        """
        if not time:
            return self._setup(points)
        slowest = max(1 / trial.throughput for _, trial, _ in self._rows() if trial.throughput)
        return self._setup(points) + STEPS * self.items * np.minimum(np.exp(time.mean), slowest)

    def _setup(self, points: np.ndarray) -> np.ndarray:
        """Seconds until the first warm step, or until a time-out."""
        timed = [
            (p, max(t.setup_time or t.gpu_seconds, 1e-3), old)
            for p, t, old in self._rows()
            if t.setup_time or t.state == "timed_out"
        ]
        plain = min((seconds for _, seconds, _ in timed), default=0)
        cached = set(self._precompiled)

        def guess(point: Point) -> float:
            compiled = self._space.compiled(point)
            return plain + (0 if compiled is None else CACHED_COMPILE if compiled in cached else COMPILE)

        seen = []
        for point, seconds, old in timed:
            seen.append(Observation(point, math.log(seconds / guess(point))))
            if not old:
                cached.add(self._space.compiled(point))
        if not seen:
            return np.zeros(len(points))
        logs = np.array([each.value for each in seen])
        # Start-ups within a factor of two of each other are not worth a model.
        belief = self._predict("setup", seen, points) if np.ptp(logs) > math.log(2) else None
        usual = np.exp(belief.means).mean(axis=0) if belief else np.exp(logs.mean())
        guesses, dearest = np.array([guess(point) for point in points.tolist()]), max(row[1] for row in timed)
        return np.minimum(usual * guesses, dearest + guesses - plain)

    def _predict(self, name: str, seen: list[Observation], points: np.ndarray) -> Belief | None:
        return self._surfaces[name].fit(seen).predict(points) if seen else None

    def _rows(self) -> Iterator[tuple[Point, Trial, bool]]:
        for rows, old in ((self._earlier, True), (self._today, False)):
            yield from ((point, trial, old) for point, trial in rows)

    def _placed(self, trials: list[Trial]) -> list[tuple[Point, Trial]]:
        """The latest trial of each setting in the space."""
        latest = {point: trial for trial in trials if (point := self._space.point(trial.params))}
        return list(latest.items())[-LATEST:]
