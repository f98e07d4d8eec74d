"""Measuring one case alone, or two sides in turns. Nothing here touches the database."""

from pipeline.measure.bench import Bench, open_bench
from pipeline.measure.comparing import compare
from pipeline.measure.job import Job
from pipeline.measure.lengths import LengthRule
from pipeline.measure.measuring import measure, measure_all
from pipeline.measure.stopping import FEWEST_PAIRS

__all__ = ["FEWEST_PAIRS", "Bench", "Job", "LengthRule", "compare", "measure", "measure_all", "open_bench"]
