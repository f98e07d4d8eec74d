"""The files of the Airflow that `up` and `worker` run: its configuration, its secrets, and who is running it."""

import base64
import configparser
import fcntl
import json
import os
import secrets
from pathlib import Path
from typing import Any

from pipeline import paths
from pipeline.errors import InputError
from pipeline.files import write_durably
from pipeline.results import Document
from pipeline.suite import Suite

USER = "admin"
VIEWER = "viewer"  # a login to share: it sees everything, and changes nothing
BROKER, METADATA = "NIGHTBENCH_BROKER_URL", "NIGHTBENCH_AIRFLOW_DATABASE_URL"

Config = dict[str, Any]  # by "section.key"

# Airflow's own variables, such as AIRFLOW__CORE__PARALLELISM, override these, and only these.
DEFAULTS: Config = {
    "core.default_task_retry_delay": 30,
    "core.dagbag_import_timeout": 120,
    "core.min_serialized_dag_update_interval": 5,
    "dag_processor.dag_file_processor_timeout": 180,
    "dag_processor.parsing_processes": 1,
    "scheduler.scheduler_idle_sleep_time": 0.25,
    "scheduler.task_instance_heartbeat_timeout": 120,
    "scheduler.num_stuck_in_queued_retries": 0,
    "workers.min_heartbeat_interval": 1,  # also how soon a finished task's slot is free
    "workers.max_failed_heartbeats": 10,
    "workers.execution_api_timeout": 30,
    "api.instance_name": "nightbench",
    "logging.colored_console_log": False,
    "logging.uvicorn_logging_level": "WARNING",
    "logging.namespace_levels": "http.access=WARNING httpx=WARNING",
}


class Supervisor(Document):
    """The process of a `nightbench up`."""

    pid: int
    url: str = ""  # once it is ready


def folder() -> Path:
    made = paths.home() / "airflow"
    made.mkdir(mode=0o700, exist_ok=True)
    return made


def password_file() -> Path:
    return folder() / "password.json"


def log_file() -> Path:
    return folder() / "services.log"


def state_file() -> Path:
    return folder() / "up.json"


def supervisor() -> Supervisor | None:
    """The live `up`, ready or not. It locks its file while it lives, so a reused process id is not believed."""
    if not (paths.home() / "airflow" / state_file().name).exists():
        return None
    with state_file().open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return Supervisor.model_validate_json(file.read() or '{"pid": 0}')
    return None


def running() -> Supervisor | None:
    """The `up` whose Airflow is ready."""
    found = supervisor()
    return found if found and found.url else None


def broker() -> str | None:
    url = os.environ.get(BROKER)
    if url and not url.startswith(("redis://", "rediss://")):
        raise InputError(f"{BROKER} must look like redis://:password@host:6379/0")
    return url or None


def for_servers(metadata_url: str, host: str, port: int, url: str) -> Config:
    """The settings of Airflow's servers. Passwords are made here, as Airflow would print those that it made."""
    passwords = {} if _is_missing(password_file()) else json.loads(password_file().read_text())
    if lacking := {name: secrets.token_urlsafe(18) for name in (USER, VIEWER) if name not in passwords}:
        _write_private(password_file(), json.dumps(passwords | lacking) + "\n")
    return _shared(url) | {
        "core.simple_auth_manager_users": f"{USER}:admin,{VIEWER}:viewer",
        "core.simple_auth_manager_all_admins": False,
        "core.simple_auth_manager_passwords_file": password_file(),
        "core.auth_manager": "airflow.api_fastapi.auth.managers.simple.simple_auth_manager.SimpleAuthManager",
        "core.fernet_key": _secret("fernet", 32),
        "core.dags_are_paused_at_creation": False,
        "database.sql_alchemy_conn": "postgresql+psycopg2://" + metadata_url.partition("://")[2],
        "api.host": host,
        "api.port": port,
        "api.secret_key": _secret("session", 32),
        "api_auth.jwt_secret": _secret("jwt", 64),
    }


def for_worker(url: str) -> Config:
    """A worker gets no database and none of the servers' secrets."""
    return _shared(url) | {"database.sql_alchemy_conn": "sqlite://"}


def _shared(url: str) -> Config:
    return {
        "core.executor": "CeleryExecutor" if broker() else "LocalExecutor",
        "core.execution_api_server_url": f"{url.rstrip('/')}/execution/",
        "core.dags_folder": paths.shipped("dags"),
        "core.load_examples": False,
        "logging.base_log_folder": folder() / "logs",
        "celery.broker_url": broker() or "",
        "celery.result_backend": broker() or "",  # or else Celery would use the metadata database
    }


def install(home: Path, fixed: Config, defaults: Config, suite: Suite) -> dict[str, str]:
    """Write airflow.cfg, and return the variables to run Airflow with. Another Airflow's settings are left out."""
    parser = configparser.ConfigParser(interpolation=None)
    for name, value in (DEFAULTS | defaults | fixed).items():
        section, key = name.split(".")
        parser.read_dict({section: {key: str(value).replace("%", "%%")}})
    home.mkdir(mode=0o700, exist_ok=True)
    (home / "airflow.cfg").touch(mode=0o600)
    with (home / "airflow.cfg").open("w") as file:
        parser.write(file)

    theirs = [f"AIRFLOW__{name.replace('.', '__').upper()}" for name in fixed]
    theirs += ["AIRFLOW_CONFIG", "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE", "NIGHTBENCH_SUITE", BROKER, METADATA]
    variables = {name: value for name, value in os.environ.items() if not name.startswith(tuple(theirs))}
    variables |= {
        "AIRFLOW_HOME": str(home),
        "NIGHTBENCH_HOME": str(paths.home()),
        "NIGHTBENCH_CACHE": str(paths.cache()),
    }
    return variables | ({"NIGHTBENCH_SUITE": str(suite.path)} if suite.path else {})


def _secret(name: str, size: int) -> str:
    file = folder() / f"{name}.key"
    if _is_missing(file):
        _write_private(file, base64.urlsafe_b64encode(secrets.token_bytes(size)).decode())
    return file.read_text()


def _is_missing(file: Path) -> bool:
    """A file that a power cut left empty, or filled with zeros, holds no secret."""
    return not file.exists() or not file.read_bytes().strip(b"\0")


def _write_private(file: Path, text: str) -> None:
    write_durably(file, text).chmod(0o600)  # its folder is private meanwhile
