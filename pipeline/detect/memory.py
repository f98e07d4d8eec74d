"""The former home of `SeriesState`, until replay.py imports it from `pipeline.detect.state`."""

from pipeline.detect.state import SeriesState

__all__ = ["SeriesState"]
