"""Nights that are starved or doubled. Those that are killed are in `test_kills`."""

import contextlib
import json
import subprocess
import sys

import pytest

from pipeline.store import connect
from tests.kills import processes_of
from tests.waiting import wait_until

pytestmark = pytest.mark.long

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
