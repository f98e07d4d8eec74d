"""Runs Airflow's processes. Each is under a supervisor, so none outlives this process, even if it is killed."""

import fcntl
import logging
import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import IO, NamedTuple

import psutil
from filelock import FileLock

from pipeline.errors import InputError, SetupError, nearest
from pipeline.gpus.discovery import gpu_count
from pipeline.processes.process import Process
from pipeline.results import now
from pipeline.scheduler import placement, settings, wanted_pools
from pipeline.scheduler.api import Api
from pipeline.suite import Suite, load_suite
from pipeline.time_limit import TimeLimit

CONTROL_SLOTS = 4  # the timekeeper holds one all night
START_TIMEOUT = 600  # seconds for Airflow to start
CHECK_EVERY = 10  # seconds
HOUR, DAY = 3600, 86400
MOST_LOG_BYTES = 64 * 2**20

log = logging.getLogger(__name__)


class _Service(NamedTuple):
    process: Process
    arguments: list[str]
    variables: dict[str, str]


class Services:
    """Airflow's running processes, by name. All are stopped when the block ends."""

    def __init__(self) -> None:
        self._running: dict[str, _Service] = {}

    def start(self, name: str, arguments: list[str], variables: dict[str, str]) -> None:
        argv = [sys.executable, "-Pm", "pipeline.scheduler", *arguments]
        home = Path(variables["AIRFLOW_HOME"])
        process = Process.spawn(argv, variables=variables, cwd=home, stdout=sys.stdout.buffer)
        self._running[name] = _Service(process, arguments, variables)

    def ended(self) -> dict[str, str]:
        """How each that is no longer running ended."""
        return {name: str(process.death()) for name, (process, *_) in self._running.items() if process.ends_within(0)}

    def revive(self) -> None:
        for name, how in self.ended().items():
            log.warning("Starting the %s again: %s", name, how)
            service = self._running[name]
            self.start(name, service.arguments, service.variables)

    def __enter__(self) -> "Services":
        return self

    def __exit__(self, *_: object) -> None:
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda service: service.process.stop(), self._running.values()))


def check(suite: Suite, host: str, port: int) -> None:
    """Refuse a set-up that `serve` could not run, before anything is started."""
    if running := settings.supervisor():
        state = f"up at {running.url}" if running.url else "starting"
        raise InputError(f"nightbench is {state} already; `down` stops it")
    placement.check_schedule(suite)
    if not settings.broker():
        placement.check_one_machine(suite.cases)
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}; choose another with --port") from None


def serve(suite: Suite, host: str, port: int, control: bool) -> None:
    """Start Airflow and keep it running, until interrupted."""
    from pipeline.store import connect

    url = f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{port}"
    with settings.state_file().open("a") as state, Services() as services:
        with FileLock(settings.folder() / "claim.lock"):
            check(suite, host, port)
            _announce(state, "")
            fcntl.flock(state, fcntl.LOCK_EX)
        with connect() as db:
            store = {"NIGHTBENCH_DATABASE_URL": db.url}
        slots = 1024 if settings.broker() else CONTROL_SLOTS + sum(_pools(suite).values())
        fixed = settings.for_servers(_metadata_database(), host, port, url)
        variables = settings.install(settings.folder(), fixed, {"core.parallelism": slots}, suite) | store
        _airflow(variables, "db", "migrate")
        services.start("API server", ["api-server"], variables)
        services.start("DAG processor", ["dag-processor"], variables)
        services.start("scheduler", ["scheduler", "--skip-serve-logs"], variables)
        # No task of ours is deferred, but Airflow's home page shows an installation without one as unhealthy.
        services.start("triggerer", ["triggerer", "--skip-serve-logs"], variables)
        if settings.broker() and control:
            _start_worker(services, suite, url, "control", [placement.CONTROL], CONTROL_SLOTS, store)
        _wait_until_ready(services, url)
        pools = _set_pools(suite, url, {})
        _announce(state, url)
        log.info("Airflow is at %s", url)

        _keep_running(services, suite, url, pools, variables)


def _keep_running(services: Services, suite: Suite, url: str, pools: dict[str, int], variables: dict[str, str]) -> None:
    """Start again whatever dies, follow edits to the suite, and delete old logs once a day."""
    tidy_at = time.monotonic() + HOUR
    while True:
        time.sleep(CHECK_EVERY)
        services.revive()
        try:
            _metadata_database()  # starts the private server again if it has died
            with suppress(InputError):  # the watchdog tells of a broken suite, and the last good one holds here
                suite = load_suite(suite.path) if suite.path else suite
            pools = _set_pools(suite, url, pools)
            if time.monotonic() > tidy_at:
                tidy_at += DAY
                _tidy(suite, variables)
        except (InputError, SetupError, OSError) as error:
            log.warning("%s", error)


def detach(arguments: list[str]) -> settings.Supervisor:
    """Run `nightbench ARGUMENTS` in the background until it is ready. -P keeps a user's own `pipeline` out."""
    settings.log_file().touch(mode=0o600)
    with settings.log_file().open("ab") as output:
        start, argv = output.tell(), [sys.executable, "-Pm", "pipeline", *arguments]
        child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)
    try:
        while not (running := settings.running()):
            if child.poll() is not None:
                new_log = settings.log_file().read_bytes()[start:].decode(errors="replace").strip()
                why = "\n".join(new_log.splitlines()[-5:])[-1000:]
                raise SetupError(f"Airflow did not start. Its log ends:\n{why}\nThe log is {settings.log_file()}")
            time.sleep(0.1)
    except KeyboardInterrupt:
        child.terminate()
        raise
    return running


def stop() -> bool:
    """Stop what `up` started, and return whether anything was running."""
    if not ((running := settings.supervisor()) and running.pid):
        return False
    with suppress(psutil.NoSuchProcess):
        supervisor = psutil.Process(running.pid)
        family = [supervisor, *supervisor.children(recursive=True)]
        supervisor.terminate()
        while settings.supervisor():
            time.sleep(0.05)
        psutil.wait_procs(family, timeout=2)  # Postgres stays if some other command is using it
    return True


def work(suite: Suite, url: str, names: list[str], control: bool) -> None:
    """Take tasks for these executors, until interrupted."""
    if not settings.broker():
        raise InputError(f"set {settings.BROKER} to the Redis that Airflow uses, like redis://:password@host:6379/0")
    for name in set(names) - suite.executors.keys():
        raise InputError(f"--executor: {name!r} is unknown; {nearest(name, list(suite.executors))}")
    executors = [suite.executors[name] for name in names]
    queues = sorted({executor.queue for executor in executors})
    for other in placement.executors_of(suite.cases):
        if other.queue in queues and other.name not in names:
            raise InputError(
                f"{other.name} uses the queue {other.queue!r} too, so its cases would run here; "
                "give each executor its own `queue`, or name both with --executor"
            )
    slots = sum(max(gpu_count() if executor.gpus is None else executor.gpus, 1) for executor in executors)
    with Services() as services:
        if control:
            store = {name: value for name, value in os.environ.items() if name == "NIGHTBENCH_DATABASE_URL"}
            _start_worker(services, suite, url, "control", [placement.CONTROL], CONTROL_SLOTS, store)
        if executors:
            _start_worker(services, suite, url, placement.key(*names), queues, slots, {})
        while not (ended := services.ended()):
            time.sleep(1)
        raise SetupError("; ".join(f"the {name} ended: {how}" for name, how in ended.items()))


def _start_worker(
    services: Services, suite: Suite, url: str, name: str, queues: list[str], slots: int, store: dict[str, str]
) -> None:
    variables = settings.install(settings.folder() / f"worker-{name}", settings.for_worker(url), {}, suite)
    variables.pop("NIGHTBENCH_DATABASE_URL", None)
    arguments = ["celery", "worker", "--queues", ",".join(queues), "--concurrency", str(slots)]
    arguments += ["--celery-hostname", f"{name}@%h", "--skip-serve-logs", "--without-mingle", "--without-gossip"]
    services.start(f"{name} worker", arguments, variables | store)


def _announce(state: IO[str], url: str) -> None:
    state.truncate(0)
    print(settings.Supervisor(pid=os.getpid(), url=url).model_dump_json(), file=state, flush=True)


def _metadata_database() -> str:
    """The URL of Airflow's own database: the one that the user names, else one on the private server."""
    from pipeline.store import connect, embedded

    if url := os.environ.get(settings.METADATA):
        return url
    with connect(embedded.url(), migrate=False) as server:
        if not server.rows("SELECT FROM pg_database WHERE datname = 'airflow'"):
            server.execute("CREATE DATABASE airflow")
    return embedded.url("airflow")


def _airflow(variables: dict[str, str], *arguments: str) -> None:
    process = Process.spawn([sys.executable, "-Pm", "airflow", *arguments], variables=variables, cwd=settings.folder())
    if process.wait(TimeLimit()):
        raise SetupError(f"`airflow {' '.join(arguments)}` {process.death()}")


def _wait_until_ready(services: Services, url: str) -> None:
    deadline, api = time.monotonic() + START_TIMEOUT, None
    while time.monotonic() < deadline:
        time.sleep(0.5)
        for name, how in services.ended().items():
            raise SetupError(f"the {name} {how}")
        try:
            api = api or Api(url)
            health, dags = api.get("monitor/health"), api.get("dags", dag_id_pattern=placement.NIGHTLY)["dags"]
        except SetupError:
            continue
        if health["scheduler"]["status"] == health["dag_processor"]["status"] == "healthy" and dags:
            return
    raise SetupError(f"Airflow was not ready within {START_TIMEOUT} s")


def _pools(suite: Suite) -> dict[str, int]:
    return wanted_pools(suite, 1 if settings.broker() else gpu_count())


def _set_pools(suite: Suite, url: str, before: dict[str, int]) -> dict[str, int]:
    """Set the pools that the suite asks for, unless they are those of `before`, and return them."""
    if (pools := _pools(suite)) != before:
        api = Api(url)
        for name, slots in pools.items():
            api.set_pool(name, slots)
    return pools


def _tidy(suite: Suite, variables: dict[str, str]) -> None:
    """Airflow's logs and records of old runs go when their artifacts do. Results stay."""
    oldest, logs = now() - timedelta(seconds=max(suite.keep_artifacts, 2 * DAY)), settings.folder() / "logs"
    for old in [*logs.glob("dag_id=*/run_id=*"), *logs.glob("dag_processor/2*")]:
        if old.stat().st_mtime < oldest.timestamp():
            shutil.rmtree(old)
    if settings.log_file().exists() and settings.log_file().stat().st_size > MOST_LOG_BYTES:
        shutil.copy(settings.log_file(), settings.log_file().with_suffix(".old"))
        os.truncate(settings.log_file(), 0)
    options = ["--tables", "dag_run,job,log", "--clean-before-timestamp", oldest.isoformat(), "--skip-archive", "--yes"]
    _airflow(variables, "db", "clean", *options)
