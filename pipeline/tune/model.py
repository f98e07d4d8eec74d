"""The surrogate model: what trials say about the speed, memory, start-up and faults of settings not yet tried.

Each of the four is a `GaussianProcess`. `points` is always an array of shape (settings, knobs).
"""

import math
from typing import NamedTuple

import numpy as np

from pipeline.tune import constants
from pipeline.tune.constants import FAILS, WORKS
from pipeline.tune.documents import Trial, TrialState
from pipeline.tune.gaussian_process import GaussianProcess, Observation, Posterior
from pipeline.tune.space import Point, Space


class _Tried(NamedTuple):
    point: Point
    trial: Trial
    earlier: bool  # it belongs to an earlier tuning


class Model:
    def __init__(self, space: Space, history: list[Trial], memory: float | None, rng: np.random.Generator) -> None:
        """`history` holds the trials of earlier tunings. `memory` is the most that a setting may use, if known."""
        self._space, self._memory_limit = space, memory
        self._time = GaussianProcess(space, constants.TIME_PRIOR, rng)
        self._memory = GaussianProcess(space, constants.MEMORY_PRIOR, rng)
        self._setup = GaussianProcess(space, constants.SETUP_PRIOR, rng)
        self._fault = GaussianProcess(space, constants.FAULT_PRIOR, rng)
        self._earlier = self._latest_of_each_setting(history, earlier=True)
        self._today: list[_Tried] = []
        self._precompiled: set[Point | None] = set()

    def learn(self, trials: list[Trial]) -> None:
        """Take these as all of today's trials."""
        self._today = self._latest_of_each_setting(trials, earlier=False)

    @property
    def items(self) -> float:
        """How many items one step processes."""
        return next((trial.items for _, trial, _ in self._tried if trial.throughput), 1)

    def fastest(self, count: int) -> list[Point]:
        """The `count` fastest of today's settings, and as many of the earlier ones."""
        points = []
        for group in (self._today, self._earlier):
            ranked = sorted(group, key=lambda tried: -(tried.trial.throughput or 0))
            points += [tried.point for tried in ranked[:count]]
        return points

    def log_time(self, points: np.ndarray) -> Posterior | None:
        """Predict the logarithm of the seconds that one item takes. None before any trial was timed."""
        observations = [
            Observation(point, -math.log(trial.throughput), earlier)
            for point, trial, earlier in self._tried
            if trial.throughput
        ]
        return self._time.fit(observations).predict(points) if observations else None

    def log_memory(self, points: np.ndarray) -> Posterior | None:
        """Predict the logarithm of the peak memory. A trial that ran out of it is censored at the limit."""
        observations = []
        for point, trial, earlier in self._tried:
            if trial.state == TrialState.OUT_OF_MEMORY and self._memory_limit:
                observations.append(Observation(point, math.log(self._memory_limit), earlier, censored=True))
            elif trial.peak_memory:
                observations.append(Observation(point, math.log(trial.peak_memory), earlier))
        return self._memory.fit(observations).predict(points) if observations else None

    def chance_to_work(self, points: np.ndarray) -> np.ndarray:
        """The probability of feasibility: P(it fits in memory) P(it has no other fault), taken as independent."""
        return self._chance_to_fit(points) * self._chance_of_no_fault(points)

    def note_precompiled(self, points: list[Point]) -> None:
        self._precompiled |= set(map(self._space.compile_key, points))

    def needs_compile(self, point: Point) -> bool:
        """Whether a trial of this setting would pay for a compile that is not in the cache yet."""
        compiled_today = {self._space.compile_key(tried.point) for tried in self._today}
        return self._space.compile_key(point) not in {None, *compiled_today, *self._precompiled}

    def cost(self, points: np.ndarray, log_time: Posterior | None) -> np.ndarray:
        """The seconds that a trial of each point should take, given `log_time` of the same points.

        One very cheap value makes a Gaussian process expect the others to be as much dearer, which would price them
        out of any budget untried. So neither the steps nor the start-up, less its compile, is put above the dearest
        that was seen.
        """
        if not log_time:
            return self._setup_seconds(points)
        slowest_item = max(1 / trial.throughput for _, trial, _ in self._tried if trial.throughput)
        item_seconds = np.minimum(np.exp(log_time.mean), slowest_item)
        return self._setup_seconds(points) + constants.EXPECTED_STEPS * self.items * item_seconds

    def _chance_to_fit(self, points: np.ndarray) -> np.ndarray:
        chance = np.ones(len(points))
        if self._memory_limit and (log_memory := self.log_memory(points)):
            chance = log_memory.chance_below(math.log(self._memory_limit))
        for tried in self._today:
            if tried.trial.used_too_much_memory:
                chance[self._space.at_least_as_hungry(points, tried.point)] = 0
        return chance

    def _chance_of_no_fault(self, points: np.ndarray) -> np.ndarray:
        """Least-squares classification: regress on 1 for a fault and -1 for none, and ask for the chance below 0."""
        observations = [
            Observation(point, FAILS if trial.failed else WORKS, earlier)
            for point, trial, earlier in self._tried
            if not (trial.used_too_much_memory and self._memory_limit)  # The memory model accounts for those.
        ]
        faults = [each for each in observations if each.value == FAILS]
        if not faults:
            return np.ones(len(points))
        chance = self._fault.fit(observations).predict(points).chance_below(0)
        # One fault may be chance, and an earlier tuning's may have been mended since.
        if sum(not fault.earlier for fault in faults) >= constants.FAULTS_BEFORE_GIVING_UP:
            chance[chance < constants.HOPELESS_CHANCE] = 0
        return chance

    def _setup_seconds(self, points: np.ndarray) -> np.ndarray:
        """Predict the seconds until the first warm step, or until a time-out.

        A first guess is the quickest start-up seen, plus the compile that the setting needs. The Gaussian process
        models the logarithm of the true time over that guess.
        """
        started = [
            tried for tried in self._tried if tried.trial.setup_time or tried.trial.state == TrialState.TIMED_OUT
        ]
        if not started:
            return np.zeros(len(points))
        seconds = [max(trial.setup_time or trial.gpu_seconds, constants.SHORTEST_SECONDS) for _, trial, _ in started]
        quickest, slowest = min(seconds), max(seconds)

        cached = set(self._precompiled)
        observations = []
        for tried, taken in zip(started, seconds, strict=True):
            guess = quickest + self._compile_seconds(tried.point, cached)
            observations.append(Observation(tried.point, math.log(taken / guess)))
            if not tried.earlier:
                cached.add(self._space.compile_key(tried.point))

        log_ratios = np.array([each.value for each in observations])
        if np.ptp(log_ratios) > math.log(constants.SETUP_RANGE_WORTH_A_MODEL):
            ratios = np.exp(self._setup.fit(observations).predict(points).means).mean(axis=0)
        else:
            ratios = np.exp(log_ratios.mean())
        guesses = np.array([quickest + self._compile_seconds(point, cached) for point in points.tolist()])
        return np.minimum(ratios * guesses, slowest + guesses - quickest)

    def _compile_seconds(self, point: Point, cached: set[Point | None]) -> float:
        key = self._space.compile_key(point)
        if key is None:
            return 0
        return constants.CACHED_COMPILE_SECONDS if key in cached else constants.COMPILE_SECONDS

    @property
    def _tried(self) -> list[_Tried]:
        return self._earlier + self._today

    def _latest_of_each_setting(self, trials: list[Trial], earlier: bool) -> list[_Tried]:
        latest = {
            point: _Tried(point, trial, earlier) for trial in trials if (point := self._space.point(trial.params))
        }
        return list(latest.values())[-constants.MOST_SETTINGS_FITTED :]
