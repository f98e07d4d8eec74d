"""The settings that may be tried. A point holds one index for each knob, so a space is never listed."""

import itertools
import json
import math
from collections.abc import Callable, Iterable

import numpy as np

from pipeline.results import Params
from pipeline.workloads.params import Knob

Point = tuple[int, ...]

SAMPLE = 600  # how many settings are weighed at a time


class Space:
    def __init__(self, knobs: list[Knob], allowed: Callable[[Params], bool] = lambda params: True) -> None:
        self.knobs = [knob if knob.hungrier else knob._replace(values=_in_order(knob.values)) for knob in knobs]
        self.shape = [len(knob.values) for knob in self.knobs]
        self.size = math.prod(self.shape)
        self.ordered = [
            len(knob.values) > 2 and (knob.hungrier or all(map(_is_number, knob.values))) for knob in self.knobs
        ]
        self._allowed = allowed
        self._verdicts: dict[Point, bool] = {}
        self._indexes = {knob.name: {key(value): i for i, value in enumerate(knob.values)} for knob in self.knobs}

    def params(self, point: Point) -> Params:
        return {knob.name: knob.values[index] for knob, index in zip(self.knobs, point, strict=True)}

    def point(self, params: Params) -> Point | None:
        """None for a setting outside the space, such as one from before the knobs were edited."""
        try:
            return tuple(indexes[key(params[name])] for name, indexes in self._indexes.items())
        except KeyError:
            return None

    def allows(self, point: Point) -> bool:
        if point not in self._verdicts:
            self._verdicts[point] = self._allowed(self.params(point))
        return self._verdicts[point]

    def sample(self, rng: np.random.Generator, near: list[Point]) -> list[Point]:
        """All of a small space. Of a large one: settings from anywhere, and settings a few knobs from `near`."""
        points: Iterable[Point] = itertools.product(*map(range, self.shape))
        if self.size > SAMPLE:
            drawn = rng.integers(self.shape, size=(SAMPLE, len(self.shape)))
            if near:
                kept = rng.random(drawn.shape) > rng.uniform(1, 5, (SAMPLE, 1)) / len(self.shape)
                kept[: SAMPLE // 4] = False
                drawn = np.where(kept, rng.choice(near, SAMPLE), drawn)
            points = dict.fromkeys(map(tuple, drawn.tolist()))
        return [point for point in points if self.allows(point)]

    def at_least_as_hungry(self, points: np.ndarray, than: Point) -> np.ndarray:
        hungrier = [knob.hungrier for knob in self.knobs]
        return np.all(np.where(hungrier, points >= than, points == than), axis=1)

    def compiled(self, point: Point) -> Point | None:
        """What the setting compiles: settings with the same answer share a compile. None if it compiles nothing."""
        pairs = list(zip(self.knobs, point, strict=True))
        if any(knob.values[index] in knob.compiles for knob, index in pairs):
            return tuple(index for knob, index in pairs if knob.recompiles)
        return None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def key(value: object) -> object:
    """2 and 2.0 are one value, and True and 1 are two."""
    return value if _is_number(value) else json.dumps(value, sort_keys=True)


def _in_order(values: tuple) -> tuple:
    distinct = list({key(value): value for value in values}.values())
    return tuple(sorted(distinct) if all(map(_is_number, distinct)) else distinct)
