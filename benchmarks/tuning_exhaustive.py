"""Find the fastest of many settings on a host whose speed wanders, for `tuning_unaided.py`.

Launches at different times differ by 6% on a shared host, and launches that take turns by under 2%. So the settings
meet in heats, whose launches are all in memory and take turns of a few steps. The fastest of each heat go on.
"""

import contextlib
import math
import random
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from pipeline.faults import Fault
from pipeline.launchers.launch import CHECKED_STEPS, ActiveLaunch
from pipeline.measure import Bench
from pipeline.results import Params
from pipeline.tune.knobs import describe_setting
from pipeline.tune.launching import launch

HEAT_SIZE, QUALIFIERS = 10, 3
TURN_SECONDS, FEWEST_STEPS_A_TURN = 0.06, 3
TURNS = 8  # of each launch, after one to warm up

Heat = list[tuple[Params, float]]  # settings with their step times, the fastest first. Those that failed are left out.


def heats(bench: Bench, settings: list[Params]) -> Iterator[Heat]:
    """Yield each heat as it ends. Every setting is in one, and the last holds the fastest of all."""
    while True:
        settings = random.Random(0).sample(settings, len(settings))
        heat_count = math.ceil(len(settings) / HEAT_SIZE)
        qualified = []
        for index in range(heat_count):
            heat = race(bench, settings[index::heat_count])
            qualified += [setting for setting, _ in heat[:QUALIFIERS]]
            yield heat
        if heat_count <= 1:
            return
        settings = qualified


def race(bench: Bench, settings: list[Params]) -> Heat:
    """Time a fresh launch of each setting, in turns. A setting may be listed several times."""
    runners = [_Runner(setting) for setting in settings]
    with ThreadPoolExecutor(len(runners)) as threads:
        try:
            list(threads.map(lambda runner: runner.start(bench), runners))
            for runner in runners:  # One at a time, as cuDNN may choose its kernels by timing them.
                runner.warm_up()
            for turn in range(1 + TURNS):
                for runner in reversed(runners) if turn % 2 else runners:
                    runner.take_turn()
        finally:
            list(threads.map(_Runner.close, runners))
    timed = [(runner.setting, statistics.fmean(runner.turns[1:])) for runner in runners if not runner.failed]
    return sorted(timed, key=lambda entry: entry[1])


class _Runner:
    """One launch of a heat. It is frozen between its turns, and a fault takes only itself out."""

    _running: ActiveLaunch

    def __init__(self, setting: Params) -> None:
        self.setting = setting
        self.turns: list[float] = []  # the mean step of each
        self.failed = False
        self._stack = contextlib.ExitStack()

    def start(self, bench: Bench) -> None:
        with self._noting_faults():
            self._running = self._stack.enter_context(launch(bench, self.setting, bench.limit))
            self._running.same_core = True
            self._running.pause()

    def warm_up(self) -> None:
        self._steps(CHECKED_STEPS)

    def take_turn(self) -> None:
        if self.failed:
            return
        latest_step = self.turns[-1] if self.turns else self._running.samples[-1]
        count = max(round(TURN_SECONDS / latest_step), FEWEST_STEPS_A_TURN)
        # The first step of a turn finds the caches cold and the device's queue empty.
        if samples := self._steps(1 + count):
            self.turns.append(statistics.fmean(samples[1:]))

    def close(self) -> None:
        self._stack.close()

    def _steps(self, count: int) -> list[float]:
        samples = []
        if not self.failed:
            with self._noting_faults():
                self._running.pause(False)
                samples = self._running.steps(count)
                self._running.pause()
        return samples

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            self.failed = True
            print(f"{describe_setting(self.setting)}: {fault}", flush=True)
