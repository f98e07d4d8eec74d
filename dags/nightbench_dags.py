"""nightbench's Airflow DAGs, made from the suite at NIGHTBENCH_SUITE."""

from pipeline.scheduler.dags import build_dags

globals().update(build_dags())
