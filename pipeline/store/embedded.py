"""The private Postgres under NIGHTBENCH_HOME. It runs for as long as some nightbench process uses it."""

import fcntl
import json
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import psycopg2
from filelock import FileLock

from pipeline import paths
from pipeline.errors import SetupError
from pipeline.files import sync_folder, write_durably
from pipeline.store.binaries import postgres_bin

USER = "nightbench"
START_TIMEOUT = 60  # seconds; after a crash the server first replays its log

_user_locks: dict[Path, IO[str]] = {}


def url(database: str = "postgres") -> str:
    """Start the server if need be, and keep it up until this process ends."""
    folder = paths.home() / "postgres"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder not in _user_locks:
        _user_locks[folder] = (folder / "users.lock").open("a")
        fcntl.flock(_user_locks[folder], fcntl.LOCK_SH)
    with FileLock(folder / "start.lock"):
        if not (folder / "cluster" / "data").exists():
            _create(folder)
        _start(folder)
    return _url(folder, database)


def _url(folder: Path, database: str = "postgres") -> str:
    password = (folder / "password").read_text()
    return f"postgresql://{USER}:{password}@127.0.0.1:{_last_port(folder)}/{database}"


def _last_port(folder: Path) -> int:
    """The port that the server last had. A file that is damaged or gone gives it a new one."""
    try:
        return int((folder / "port").read_text())
    except (FileNotFoundError, ValueError):
        return _choose_port(folder)


def _choose_port(folder: Path) -> int:
    port = _free_port(0)
    write_durably(folder / "port", str(port))
    return port


@contextmanager
def _as_owner(cluster: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The cluster's path as Postgres can reach it, and the arguments that start a process as its owner."""
    launch: dict[str, Any] = {"cwd": "/", "env": {"PATH": os.defpath, "LC_ALL": "C"}}
    if os.geteuid():
        yield str(cluster), launch
        return
    # Postgres refuses root. An inherited descriptor lets another user in without opening the folders above.
    nobody = pwd.getpwnam("nobody")
    if cluster.stat().st_uid != nobody.pw_uid or not (cluster / "data").exists():
        for path in (cluster, *cluster.rglob("*")):
            os.chown(path, nobody.pw_uid, nobody.pw_gid, follow_symlinks=False)
    opened = os.open(cluster, os.O_RDONLY)
    try:
        identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": [], "pass_fds": [opened]}
        yield f"/proc/self/fd/{opened}", launch | identity
    finally:
        os.close(opened)


def _create(folder: Path) -> None:
    cluster = folder / "cluster"
    shutil.rmtree(cluster, ignore_errors=True)  # it holds no `data`: at most a creation that was cut short
    cluster.mkdir(mode=0o700)
    write_durably(folder / "password", secrets.token_hex(24)).chmod(0o600)  # the folder is private meanwhile
    shutil.copy(folder / "password", cluster)
    with _as_owner(cluster) as (path, launch):
        initdb = str(postgres_bin() / "initdb")
        argv = [initdb, f"--pgdata={path}/new", f"--pwfile={path}/password", f"--username={USER}"]
        options = ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        done = subprocess.run([*argv, *options], capture_output=True, text=True, **launch)
    if done.returncode:
        raise SetupError(f"could not create the database in {folder}: {done.stderr.strip()}")
    (cluster / "password").unlink()
    (cluster / "new").rename(cluster / "data")
    sync_folder(cluster)


def _start(folder: Path) -> None:
    """Return once the server takes connections, starting it as often as that needs."""
    monitor = None
    deadline = time.monotonic() + START_TIMEOUT
    while True:
        try:
            return psycopg2.connect(_url(folder), connect_timeout=10).close()
        except psycopg2.OperationalError as error:
            if time.monotonic() > deadline:
                log_end = (folder / "log").read_text(errors="replace").strip().splitlines()[-3:]
                raise SetupError("\n".join([f"the database in {folder} does not start: {error}", *log_end])) from None
        if not _has_monitor(folder):
            time.sleep(0.5 if monitor else 0)  # a killed server's children need a moment to let go
            monitor = _spawn(folder)
        time.sleep(0.02)


def _has_monitor(folder: Path) -> bool:
    with (folder / "server.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _spawn(folder: Path) -> subprocess.Popen[bytes]:
    """Start the server under its monitor, which outlives this process if others still use the server."""
    port = _last_port(folder)
    if _free_port(port) != port:
        port = _choose_port(folder)
    monitor = Path(__file__).with_name("server_monitor.py")
    settings = [f"--port={port}", "--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--jit=off"]
    with (
        _as_owner(folder / "cluster") as (path, launch),
        (folder / "log").open("a") as output,
        (folder / "server.lock").open("a") as lock,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)  # the monitor inherits it
        launch["args"] = [str(postgres_bin() / "postgres"), "-D", f"{path}/data", *settings]
        return subprocess.Popen(
            [sys.executable, "-IS", monitor, folder / "users.lock", json.dumps(launch)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[lock.fileno(), *launch.get("pass_fds", [])],
            start_new_session=True,
        )


def _free_port(wanted: int) -> int:
    """The same port as last time where it is still free, so that dashboards keep working."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", wanted))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
