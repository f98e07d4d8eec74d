"""A history, night by night."""

from collections.abc import Iterable, Iterator

import numpy as np

from pipeline.detect.evidence import Evidence
from pipeline.detect.judge import Judgement, judge
from pipeline.detect.memory import SeriesState


def replay(
    memory: SeriesState, nights: Iterable[tuple[np.ndarray, Evidence]]
) -> Iterator[tuple[np.ndarray, Judgement]]:
    """Judge each night, given as positions in `memory` (none twice) and their evidence, oldest first.

    `memory` is updated in place before each yield, so `memory[i] = accept(memory[i])` works between nights.
    """
    for series, evidence in nights:
        if np.array_equal(series, np.arange(len(memory))):  # the usual night, for which nothing need be copied
            judgement, after = judge(memory, evidence)
            memory.table = after.table
        else:
            judgement, memory[series] = judge(memory[series], evidence)
        yield series, judgement
