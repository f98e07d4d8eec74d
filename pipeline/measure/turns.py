"""Two launches that are both in memory take turns of a few steps, so that both meet the same background load."""

import math
import statistics
import time

from pipeline.faults import Fault, FaultKind
from pipeline.launchers.launch import CHECKED_STEPS
from pipeline.launchers.warmup import LONGEST_WARMUP, settled, warmup_steps
from pipeline.measure.evidence import OBVIOUS_ERRORS
from pipeline.measure.side_runner import SideRunner
from pipeline.measure.stopping import variance
from pipeline.results import Pair
from pipeline.time_limit import TimeLimit

TURN_SECONDS = 0.02  # long beside the cost of changing sides, and short beside the changes in a host's load
MOST_STEPS_A_TURN = 100
FEWEST_TURNS, MOST_TURNS = 4, 200  # of each side, in a short pair
_TURNS_FOR_AN_ERROR = 2  # of each side, which is one ABBA


class Turns:
    """The turns of one pair. Both sides get the same steps, in the order ABBA, which cancels a steady drift."""

    def __init__(self, first: SideRunner, second: SideRunner, limit: TimeLimit) -> None:
        self._sides, self._limit = (first, second), limit
        self._launches = first.forked, second.forked
        self._has_lead_in = any(running.overlaps for running in self._launches)
        self._steps_a_turn = self._choose_steps()
        self._means: dict[SideRunner, list[float]] = {first: [], second: []}
        self._first_steps: list[int] = []  # the index of each turn's first step
        self._throttled: set[int] = set()  # turns
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def run_short(self, seconds: float, only_repeats: bool = False) -> None:
        """Take turns for about that long, and until both are warm.

        A pair that `only_repeats` an obvious change needs no more than one ABBA, if that shows it too.
        """
        while len(self._first_steps) < MOST_TURNS:
            self._take_abba()
            has_enough_turns = len(self._first_steps) >= FEWEST_TURNS or (only_repeats and self._turns_agree())
            if has_enough_turns and self.seconds >= seconds:
                both_warm = all(settled(running.samples) for running in self._launches)
                if both_warm or self.seconds >= LONGEST_WARMUP * seconds:
                    return

    def _turns_agree(self) -> bool:
        """Whether the turns so far give the same large ratio. One that was cold or disturbed would not."""
        found = ratio_of_turns(*self._means.values())
        return not self._throttled and abs(found.log_ratio) > OBVIOUS_ERRORS * found.error

    def run_long(self, seconds: float) -> None:
        """Go on until both are long launches, which takes about that long for the two together."""
        for side in self._sides:
            with side.resumed(self._limit):
                side.forked.become_long()
        while any(running.needs_more_steps(self.seconds >= seconds) for running in self._launches):
            self._take_abba()

    def ratio(self, a: SideRunner, b: SideRunner) -> Pair:
        """Return B's mean step over A's, from the turns in which both were warm."""
        warm_from = max(warmup_steps(running.samples) for running in self._launches)
        turns = len(self._first_steps)
        most_left_out = min(turns // 2, turns - _TURNS_FOR_AN_ERROR)
        cold_turns = min(sum(first_step < warm_from for first_step in self._first_steps), most_left_out)
        kept = [turn for turn in range(cold_turns, turns) if turn not in self._throttled]
        if not kept:
            raise Fault("every sample was discarded, as the GPU was throttled", FaultKind.THROTTLED)
        return ratio_of_turns(*([self._means[side][turn] for turn in kept] for side in (a, b)))

    def _take_abba(self) -> None:
        # With lead-ins, turns of one length could meet a cycle of the workload's, and always leave out the same step.
        is_longer = self._has_lead_in and len(self._first_steps) % 4 == 2
        steps = self._steps_a_turn + (1 if is_longer else 0)
        for order in (self._sides, self._sides[::-1]):
            turn = len(self._first_steps)
            self._first_steps.append(len(self._launches[0].samples))
            for side in order:
                with side.resumed(self._limit):
                    self._means[side].append(side.forked.turn(steps, self._has_lead_in))
                if side.running.throttled:
                    self._throttled.add(turn)

    def _choose_steps(self) -> int:
        slower_step = max(min(running.samples[1:CHECKED_STEPS]) for running in self._launches)
        to_fill_a_turn = min(round(TURN_SECONDS / max(slower_step, 1e-6)), MOST_STEPS_A_TURN)
        lead_in = 1 if self._has_lead_in else 0
        to_fill_a_pipeline = max(running.fewest_steps() for running in self._launches)
        return max(max(to_fill_a_turn, 1) + lead_in, to_fill_a_pipeline)


def ratio_of_turns(a: list[float], b: list[float]) -> Pair:
    """Return the log ratio of two sides' mean steps and its standard error. a[i] and b[i] are neighbouring turns."""
    mean_a, mean_b = statistics.fmean(a), statistics.fmean(b)
    # The ratio, linearised by the delta method. A load that both turns of a couple met cancels out.
    differences = [step_b / mean_b - step_a / mean_a for step_a, step_b in zip(a, b, strict=True)]
    error = math.sqrt(variance(differences) / len(differences)) if len(differences) > 1 else 0
    return Pair(log_ratio=math.log(mean_b / mean_a), error=error)
