"""Which database Airflow's processes use."""

import os

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from pipeline.errors import InputError

SETTING = "NIGHTBENCH_DATABASE_URL"
CONNECTION = "nightbench"


def find_store() -> None:
    """Point this process at the shared store.

    The private server will not do: each machine would start its own, and the history would be split among them.
    """
    if os.environ.get(SETTING):
        return
    try:
        os.environ[SETTING] = Connection.get(CONNECTION).get_uri()
    except AirflowNotFoundException:
        raise InputError(f"no database is named: set {SETTING}, or add a Postgres Connection {CONNECTION!r}") from None
