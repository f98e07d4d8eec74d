"""Decides, one night at a time, which series got worse or better. Pure functions over arrays: no database, no clock."""

from pipeline.detect.evidence import Evidence, summarize
from pipeline.detect.judge import Judgement, accept, judge
from pipeline.detect.memory import VERSION, SeriesState
from pipeline.detect.replay import replay
from pipeline.detect.tonight import CONFIRM_LAUNCHES

__all__ = [
    "CONFIRM_LAUNCHES",
    "VERSION",
    "Evidence",
    "Judgement",
    "SeriesState",
    "accept",
    "judge",
    "replay",
    "summarize",
]
