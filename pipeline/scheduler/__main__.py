"""The `airflow` command with our stages imported already: tasks are forked from it, and start a second sooner."""

import importlib
import os

from airflow.__main__ import main

os.dup2(1, 2)
for module in (
    "pipeline.scheduler.dags",
    "pipeline.stages.measuring",
    "pipeline.stages.validation",
):
    importlib.import_module(module)
main()
