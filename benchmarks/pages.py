"""Times every page, every action and every Grafana query, on a small store and on one of a million results.

    python benchmarks/pages.py

The small store is the demo's. The large one is the tests' large team: 500 cases, three GPU models and two executors,
whose past is made of copies of one night. CPU time is that of this process and of the database's together, so a busy
machine changes it little.
"""

import argparse
import gc
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil
from fastapi.testclient import TestClient
from store import add_past

from pipeline import demo, page_names
from pipeline.demo import story
from pipeline.history import revising
from pipeline.incidents import judging, lifecycle
from pipeline.store import Database, connect, history
from pipeline.web import create_app

sys.path.append(str(Path(__file__).parents[1]))
from tests import grafana
from tests.web import team

REQUESTS = 20


def grow(db: Database, results: int) -> None:
    """Copy the night before the last into the years before the demo's first."""
    [template] = db.column("SELECT run FROM runs ORDER BY started_at DESC OFFSET 1 LIMIT 1")
    [stored] = db.column("SELECT count(*) FROM result")
    [each_night] = db.column("SELECT count(*) FROM result WHERE run = %(run)s", run=template)
    if stored < results:
        add_past(db, template, story.NIGHTS, story.NIGHTS + (results - stored) // each_night)


def pages(db: Database) -> dict[str, str]:
    [run] = db.column("SELECT run FROM runs ORDER BY started_at DESC LIMIT 1")
    [incident] = db.column("SELECT incident FROM tunings")
    return {
        "overview": page_names.OVERVIEW,
        "overview, with all rows": f"{page_names.OVERVIEW}?all=yes",
        "search": f"{page_names.OVERVIEW}?search=sweep+4&owner=sweeps",
        "case, on three GPU models": page_names.case(story.TUNED_CASE.name),
        "incident": page_names.incident(incident),
        "list of nights": f"{page_names.NIGHTS}?before=past-{story.NIGHTS}",  # where each has all 500 cases
        "night": page_names.run(run),
        "executor": page_names.executor(story.CLUSTER),
        "compare nights": f"{page_names.COMPARE}?by=night",
        "compare commits": f"{page_names.COMPARE}?by=commit",
        "compare hardware": f"{page_names.COMPARE}?by=hardware",
        "tuning": page_names.tuning("demo"),
        "A/B": page_names.comparison("demo"),
    }


def cpu_seconds(backends: list[int]) -> float:
    """Linux counts a process's nanoseconds on a CPU in its `schedstat`."""
    nanoseconds = sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in backends)
    return time.process_time() + nanoseconds / 1e9


def milliseconds(call: Callable[[], object], db: Database) -> tuple[float, float]:
    """The median and the longest CPU time of a call, once it is warm."""
    call()
    backends = db.column("SELECT pid FROM pg_stat_activity WHERE application_name = 'nightbench'")
    taken = []
    for _ in range(REQUESTS):
        start = cpu_seconds(backends)
        call()
        taken.append(1000 * (cpu_seconds(backends) - start))
    return statistics.median(taken), max(taken)


def add_night(db: Database) -> str:
    """Add a copy of the demo's last night, and judge it by itself, as a real night is. The demo's are all replayed."""
    [template] = db.column("SELECT run FROM runs WHERE run NOT LIKE 'past-%' ORDER BY started_at DESC LIMIT 1")
    [days_ago] = db.column("SELECT -1 - count(*) FROM runs WHERE run LIKE 'past--%'")
    add_past(db, template, days_ago, days_ago)
    run = f"past-{days_ago}"
    history.delete_judgements(db, [run])
    judging.remember(db, [run], judging.judge(db, [run]), checkpoint_of=run)
    return run


def actions(db: Database) -> dict[str, Callable[[], object]]:
    """What the buttons do. Each changes the store, so it is timed once."""
    [earlier] = db.column("SELECT run FROM runs ORDER BY started_at DESC LIMIT 1")
    run = add_night(db)
    [incident] = db.column("SELECT incident FROM incidents WHERE unresolved ORDER BY incident LIMIT 1")
    return {
        "Exclude last night": partial(revising.exclude, run, "someone", "a wrong driver"),
        "Take it back in": partial(revising.exclude, run, None, None),
        "Acknowledge": partial(lifecycle.acknowledge, incident, "someone", None),
        "Accept": partial(lifecycle.accept, incident, "someone", "it is worth it"),
        "Exclude an earlier night": partial(revising.exclude, earlier, "someone", "a wrong driver"),
    }


def milliseconds_once(call: Callable[[], object], db: Database) -> float:
    """The CPU time of a call that has a connection of its own. Postgres' main process inherits that one's time."""
    [backend] = db.column("SELECT pg_backend_pid()")
    server = psutil.Process(backend).parent()
    assert server

    def so_far() -> float:
        time.sleep(0.5)  # for a backend to end
        return time.process_time() + server.cpu_times().children_user + server.cpu_times().children_system

    start = so_far()
    call()
    return 1000 * (so_far() - start)


def report(db: Database) -> None:
    print(f"\n{db.column('SELECT count(*) FROM result')[0]:,} results\n{'CPU ms':64}{'median':>8}{'longest':>8}")
    with TestClient(create_app()) as client:
        calls = {name: lambda page=page: client.get(page).raise_for_status() for name, page in pages(db).items()}
        calls |= {f"Grafana {title}": partial(db.rows, query) for title, query in grafana.queries(db)}
        for name, call in calls.items():
            median, longest = milliseconds(call, db)
            print(f"{name[:63]:64}{median:8.0f}{longest:8.0f}", flush=True)
    for name, call in actions(db).items():
        print(f"{name:64}{milliseconds_once(call, db):8.0f}", flush=True)


def fill_large(db: Database, results: int) -> None:
    team.fill()
    grow(db, results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--results", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the stores, and to find them next time")
    options = parser.parse_args()
    os.environ.pop("NIGHTBENCH_DATABASE_URL", None)
    fillers = {"small": lambda _: demo.fill(story.CASES), "large": partial(fill_large, results=options.results)}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for size, fill in fillers.items():
            os.environ["NIGHTBENCH_HOME"] = str(Path(options.keep or scratch, size))
            with connect() as store:
                if not store.rows("SELECT FROM run LIMIT 1"):
                    fill(store)
                gc.freeze()  # so that no page pays for collecting what the filling left
                report(store)
