"""Driving a real Airflow from tests."""

import json
import os
import socket
import subprocess
import sys
from urllib.parse import quote

import psutil

from pipeline.scheduler.api import Api
from pipeline.scheduler.placement import NIGHTLY
from pipeline.store import connect
from tests.waiting import wait_until

NIGHTBENCH = [sys.executable, "-m", "pipeline"]
ENDED = ("success", "failed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def clean_environment(**variables):
    ours = ("AIRFLOW", "NIGHTBENCH_HOME", "NIGHTBENCH_SUITE", "NIGHTBENCH_DATABASE_URL", "NIGHTBENCH_BROKER_URL")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return kept | {name: str(value) for name, value in variables.items()}


def command(*arguments, environment, cwd):
    argv = [*NIGHTBENCH, *map(str, arguments)]
    return subprocess.run(argv, env=environment, cwd=cwd, capture_output=True, text=True, timeout=900)


def wait_for(condition, seconds=600, every=0.5):
    """With the patience that Airflow needs."""
    return wait_until(condition, seconds, every)


def family(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def alive(processes):
    def lives(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if lives(process)]


class Airflow:
    def __init__(self, url, password, database, folder):
        self.url, self.password, self.database, self.folder = url, password, database, folder
        self.api = Api(url, password)

    def runs(self, dag=NIGHTLY):
        return self.api.get(f"dags/{dag}/dagRuns", order_by="id")["dag_runs"]

    def trigger(self, dag=NIGHTLY, **form):
        return Run(self, self.api.send("POST", f"dags/{dag}/dagRuns", logical_date=None, conf=form))

    def rows(self, query, **values):
        with connect(self.database) as db:
            return [tuple(row.values()) for row in db.rows(query, **values)]


class Run:
    def __init__(self, airflow, listed):
        self.airflow, self.api, self.dag, self.id = airflow, airflow.api, listed["dag_id"], listed["dag_run_id"]
        self.path = f"dags/{self.dag}/dagRuns/{quote(self.id)}"

    def end(self):
        return wait_for(lambda: (state := self.api.get(self.path)["state"]) in ENDED and state)

    def tasks(self):
        listed = self.api.get(f"{self.path}/taskInstances", limit=100)["task_instances"]
        return {task["task_id"]: task for task in listed}

    def having(self, state):
        return {name for name, task in self.tasks().items() if task["state"] == state}

    def log(self, task):
        attempt = self.tasks()[task]["try_number"]
        return str(self.api.get(f"{self.path}/taskInstances/{task}/logs/{attempt}", full_content=True)["content"])

    def link(self, task):
        return self.api.get(f"{self.path}/taskInstances/{task}/links")["extra_links"]["Result page"]

    @property
    def night(self):
        return json.loads(self.api.get(f"{self.path}/taskInstances/plan/xcomEntries/document")["value"])["run"]

    def outcomes(self):
        query = "SELECT case_name, variant, state FROM outcome WHERE run = %(run)s"
        return {(case, variant): state for case, variant, state in self.airflow.rows(query, run=self.night)}
