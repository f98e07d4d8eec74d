"""The `airflow` command with our stages imported already: tasks are forked from it, and start a second sooner."""

import importlib
import os

from airflow.__main__ import main

os.dup2(1, 2)
for module in (
    "pipeline.scheduler.dags",
    "pipeline.measure",
    "pipeline.stages.validation",
    "pipeline.stages.artifacts",
):
    importlib.import_module(module)
main()
