"""The host's side of measuring: environments, leases, launches, the stopping rule and A/B. No database."""

from pipeline.measure.bench import Bench, open_bench
from pipeline.measure.comparing import compare
from pipeline.measure.faults import Fault
from pipeline.measure.gpus import gpu_count
from pipeline.measure.launch import Running
from pipeline.measure.measuring import Job, measure, measure_all
from pipeline.measure.side import Side

__all__ = ["Bench", "Fault", "Job", "Running", "Side", "compare", "gpu_count", "measure", "measure_all", "open_bench"]
