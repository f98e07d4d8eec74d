"""The steps of one launch as the host knows them, and which of them count. It has no clock and no I/O."""

import statistics
from collections import defaultdict
from dataclasses import dataclass, field

from pipeline.launchers import steady_state
from pipeline.launchers.warmup import warmup_steps
from pipeline.results import Growing, Growth


@dataclass
class StepRecord:
    samples: list[float] = field(default_factory=list)  # the seconds of every step
    waits: list[float] = field(default_factory=list)  # of those, the seconds off the processor: its block's mean
    throttled: set[int] = field(default_factory=set)  # indexes of samples
    stand_ins: dict[int, float] = field(default_factory=dict)  # what counts in place of a turn's first step
    # Only a long launch has these.
    beginning: list[float] = field(default_factory=list)  # the steady samples that it had when a short one would end
    beginning_steps: int = 0  # all that it had taken by then
    memory: dict[Growing, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))  # bytes, by step

    def count_turn(self, steps: int, has_lead_in: bool) -> float:
        """Take the last steps as one turn, and return their mean.

        A lead-in only fills the pipeline and warms the caches, so the turn's median counts in its place, unless it
        was a stall.
        """
        first = len(self.samples) - steps
        turn = self.samples[first:]
        if has_lead_in:
            typical = statistics.median(turn[1:])
            if not steady_state.is_stall(turn[0], typical):
                turn[0] = self.stand_ins[first] = typical
        return statistics.fmean(turn)

    @property
    def warm(self) -> list[float]:
        """The samples past the warm-up that were not throttled."""
        indexes = range(warmup_steps(self.samples), len(self.samples))
        return [self.stand_ins.get(index, self.samples[index]) for index in indexes if index not in self.throttled]

    @property
    def steady(self) -> list[float]:
        """The samples that count."""
        warm = self.warm
        return steady_state.steady_part(warm) if self.beginning and warm else warm

    def end_beginning(self) -> None:
        """Make this a long launch, of which the steps so far are the beginning."""
        self.beginning, self.beginning_steps = self.warm, len(self.samples)

    @property
    def added_wait(self) -> float:
        """How much longer a step of a long launch's second half waited than one of its beginning."""
        early = self.waits[self.beginning_steps - len(self.beginning) : self.beginning_steps]
        return statistics.fmean(self.waits[len(self.waits) // 2 :]) - statistics.fmean(early)

    def growth(self, host_slowdown: float) -> list[Growth]:
        """What kept growing in a long launch."""
        if not self.beginning:
            return []
        found = [steady_state.memory_growth(what, readings) for what, readings in self.memory.items()]
        return [growth for growth in [steady_state.step_growth(self.warm, host_slowdown), *found] if growth]
