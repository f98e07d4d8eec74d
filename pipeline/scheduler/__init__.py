"""Airflow's side of nightbench: the DAGs (`dags.build_dags`), the plugin, and the services that run them.

Importing this package does not import Airflow, which would read its configuration and make its home folder.
"""

from pipeline.scheduler.pools import missing_pools, wanted_pools

__all__ = ["missing_pools", "wanted_pools"]
