"""The search space: the settings that may be tried. It is never listed, as it may hold millions."""

import itertools
import json
import math
from collections.abc import Callable, Iterable

import numpy as np

from pipeline.results import Params
from pipeline.tune.constants import CANDIDATES, FAR_CANDIDATES, KNOBS_CHANGED
from pipeline.workloads.params import Knob

Point = tuple[int, ...]  # a setting, as the index of each knob's value


class Space:
    def __init__(self, knobs: list[Knob], allowed: Callable[[Params], bool] = lambda params: True) -> None:
        """`allowed` rules out combinations of values that make no sense."""
        self.knobs = [knob if knob.hungrier else knob._replace(values=_in_order(knob.values)) for knob in knobs]
        self.shape = [len(knob.values) for knob in self.knobs]
        self.size = math.prod(self.shape)
        self.ordered = [_is_ordered(knob) for knob in self.knobs]
        self._allowed = allowed
        self._known_allowed: dict[Point, bool] = {}
        self._indexes = {
            knob.name: {value_key(value): index for index, value in enumerate(knob.values)} for knob in self.knobs
        }

    def params(self, point: Point) -> Params:
        return {knob.name: knob.values[index] for knob, index in zip(self.knobs, point, strict=True)}

    def point(self, params: Params) -> Point | None:
        """The point of a setting. None for one outside the space, such as one from before the knobs were edited."""
        try:
            return tuple(indexes[value_key(params[name])] for name, indexes in self._indexes.items())
        except KeyError:
            return None

    def allows(self, point: Point) -> bool:
        if point not in self._known_allowed:
            self._known_allowed[point] = self._allowed(self.params(point))
        return self._known_allowed[point]

    def sample(self, rng: np.random.Generator, near: list[Point]) -> list[Point]:
        """Candidates to score: all of a small space, or some of a large one, most of them a few knobs from `near`."""
        points = self._draw(rng, near) if self.size > CANDIDATES else itertools.product(*map(range, self.shape))
        return [point for point in points if self.allows(point)]

    def at_least_as_hungry(self, points: np.ndarray, than: Point) -> np.ndarray:
        """Which points are known to need at least the memory of `than`."""
        hungrier = [knob.hungrier for knob in self.knobs]
        return np.all(np.where(hungrier, points >= than, points == than), axis=1)

    def compile_key(self, point: Point) -> Point | None:
        """Settings with the same key share a compile. None for a setting that compiles nothing."""
        chosen = list(zip(self.knobs, point, strict=True))
        if any(knob.values[index] in knob.compiles for knob, index in chosen):
            return tuple(index for knob, index in chosen if knob.recompiles)
        return None

    def _draw(self, rng: np.random.Generator, near: list[Point]) -> Iterable[Point]:
        drawn = rng.integers(self.shape, size=(CANDIDATES, len(self.shape)))
        if near:
            dice = rng.random(drawn.shape)
            chance_of_change = rng.uniform(*KNOBS_CHANGED, (CANDIDATES, 1)) / len(self.shape)
            unchanged = dice > chance_of_change
            unchanged[:FAR_CANDIDATES] = False
            drawn = np.where(unchanged, rng.choice(near, CANDIDATES), drawn)
        return dict.fromkeys(map(tuple, drawn.tolist()))


def value_key(value: object) -> object:
    """What knob values are told apart by: 2 and 2.0 are one value, and True and 1 are two."""
    return value if _is_number(value) else json.dumps(value, sort_keys=True)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_ordered(knob: Knob) -> bool:
    """Whether a trend along the knob's values can be modelled. Two values have no trend beyond their difference."""
    return len(knob.values) > 2 and (knob.hungrier or all(map(_is_number, knob.values)))


def _in_order(values: tuple) -> tuple:
    distinct = list({value_key(value): value for value in values}.values())
    return tuple(sorted(distinct) if all(map(_is_number, distinct)) else distinct)
