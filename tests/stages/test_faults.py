"""Nights that are killed, starved or doubled. NIGHTBENCH_TEST_KILLS sets how many seeded kills are tried."""

import contextlib
import json
import os
import random
import subprocess
import sys
import time

import psutil
import pytest

from pipeline.store import connect
from tests.waiting import wait_until

pytestmark = pytest.mark.long

KILLS = int(os.environ.get("NIGHTBENCH_TEST_KILLS", 6))
SUITE = '[cases.a]\nworkload = "bench.py:work"\nmatrix = { n = [1, 2] }\nmin_change = "50%"\ninterval = "50%"'
BENCH = "import time\ndef work(n):\n    return lambda: time.sleep(0.02)"


@pytest.fixture
def start(tmp_path):
    (tmp_path / "nightbench.toml").write_text(SUITE)
    (tmp_path / "bench.py").write_text(BENCH)

    def start():
        argv = [sys.executable, "-m", "pipeline", "run", "--json"]
        return subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    return start


def processes_of(home):
    """By the variable that all of ours inherit. Postgres has none, but it is its monitor's child."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("NIGHTBENCH_HOME") == str(home):
                found += [process, *process.children(recursive=True)]
    return found


def victims(kind, night, home):
    if kind == "command":
        return [psutil.Process(night.pid)]
    mark = {"worker": "worker/__main__.py", "postgres": "bin/postgres"}[kind]
    found = []
    for process in processes_of(home):
        with contextlib.suppress(psutil.Error):
            found += [process] * any(word.endswith(mark) for word in process.cmdline()[:2])
    return found


@pytest.mark.timeout(60 * KILLS + 300)
def test_a_kill_at_any_moment_loses_and_doubles_nothing(start, home):
    chance, finished, kills, length = random.Random(1), set(), 0, None
    while kills < KILLS:
        night, began = start(), time.monotonic()
        with contextlib.suppress(subprocess.TimeoutExpired):
            night.wait(length and chance.uniform(0, length))
        while night.poll() is None and not (
            found := victims(("command", "worker", "postgres")[kills % 3], night, home)
        ):
            time.sleep(0.05)
        if night.poll() is None:
            kills += 1
            with contextlib.suppress(psutil.NoSuchProcess):
                chance.choice(found).kill()
        else:  # it was over first, which shows how long a night takes now
            assert night.returncode == 0
            length = time.monotonic() - began
        finished |= {path.stem for path in home.glob("waiting/*/*.json")}
        _, said = night.communicate()
        assert night.returncode in (0, 3, -9)
        assert "Traceback" not in said, said
        wait_until(lambda: not processes_of(home))

    last = start()
    assert json.loads(last.communicate()[0])["status"] == last.returncode == 0
    with connect() as db:
        assert finished <= set(db.column("SELECT id FROM result"))
        assert db.column(
            "SELECT max(count) FROM (SELECT count(*) FROM result GROUP BY run, case_name, purpose) each"
        ) == [1]
        assert db.rows("SELECT id FROM run WHERE finished_at IS NULL") == []


def test_results_wait_on_disk_while_the_database_is_away(start, db, server, home):
    def allow(connections):
        with connect(server, migrate=False) as admin:
            admin.execute(f"ALTER DATABASE {db.connection.info.dbname} ALLOW_CONNECTIONS {connections}")

    night = start()
    wait_until(lambda: list(home.glob("waiting/*/*.json")))
    allow(False)
    _, said = night.communicate()
    assert night.returncode == 3
    assert "the database cannot be used" in said
    assert db.rows("SELECT id FROM result") == []

    allow(True)
    start().communicate()
    assert db.column("SELECT count(*) FROM verdicts WHERE NOT no_answer") == [4]


def test_two_nights_at_once_take_turns(start, home):
    nights = [start(), start()]
    runs = {json.loads(night.communicate()[0])["run"] for night in nights}
    assert (len(runs), [night.returncode for night in nights]) == (2, [0, 0])


@pytest.fixture
def small_disk(home):
    home.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "none", home], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield home
    wait_until(lambda: not processes_of(home))
    subprocess.run(["umount", "--lazy", home], check=True)


def test_a_full_disk_is_named_and_the_next_night_runs(small_disk, start):
    night = start()
    wait_until(lambda: list(small_disk.glob("waiting/*/*.json")))
    finished = {path.stem for path in small_disk.glob("waiting/*/*.json")}
    with contextlib.suppress(OSError), (small_disk / "ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(2**20))
    _, said = night.communicate()
    assert night.returncode == 3
    assert "No space left" in said
    assert "Traceback" not in said

    (small_disk / "ballast").unlink()
    last = start()
    assert json.loads(last.communicate()[0])["status"] == 0
    stored = subprocess.check_output(
        [sys.executable, "-m", "pipeline", "sql", "SELECT result FROM verdicts"], text=True
    )
    assert all(result in stored for result in finished)
