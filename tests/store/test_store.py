import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest
from psycopg2.errors import DivisionByZero

from pipeline.errors import SetupError
from pipeline.results import Software
from pipeline.store import connect, results
from tests.waiting import wait_until

HOLD = "from pipeline.store import connect\nwith connect() as db:\n    print(db.url, flush=True)\n    input()"


def servers(home):
    pid_file = home / "postgres/cluster/data/postmaster.pid"
    return [psutil.Process(int(pid_file.read_text().split()[0]))] if pid_file.exists() else []


def hold():
    user = subprocess.Popen([sys.executable, "-c", HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    return user, user.stdout.readline().strip()


def test_the_private_server_lives_exactly_as_long_as_its_users(tmp_path, monkeypatch):
    home = tmp_path / "a home"
    monkeypatch.setenv("NIGHTBENCH_HOME", str(home))
    (first, url), (second, same) = hold(), hold()
    assert url == same
    [server] = servers(home)
    assert {c.laddr.ip for c in server.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
    assert (home / "postgres/password").stat().st_mode & 0o077 == 0
    assert home.stat().st_mode & 0o077 == 0

    first.communicate("\n")
    with connect(url) as db:
        db.execute("INSERT INTO run (id, kind, started_at) VALUES ('kept', 'night', now())")
    os.kill(server.pid, signal.SIGKILL)
    third, url = hold()
    with connect(url) as db:
        assert db.column("SELECT id FROM run") == ["kept"]

    for user in (second, third):
        user.kill()
        user.communicate()
    wait_until(lambda: not servers(home))


def test_a_killed_monitor_leaves_no_server_behind(home):
    first, _ = hold()
    [server] = servers(home)
    server.parent().kill()
    wait_until(lambda: not servers(home))
    second, url = hold()
    assert url
    for user in (first, second):
        user.communicate("\n")
    wait_until(lambda: not servers(home))


def test_a_result_loaded_twice_is_stored_once_and_comes_back_whole(nights, db):
    software = Software(sources={"bench.py": "print('\\u0000')"})
    result = nights.result("run", "it's 100% {odd}", 0.1, software=software, params={"rate": 1e-7})
    assert [results.load(db, [result, result]), results.load(db, [result])] == [1, 0]
    assert results.fetch(db, [result.id]) == {result.id: result}


def test_a_nul_in_a_log_loses_no_result(nights, db):
    result = nights.result("run", "a", 0.1, state="failed", reason="before\0after")
    results.load(db, [result])
    assert results.fetch(db, [result.id])[result.id].reason == "before\ufffdafter"


def test_copy_keeps_every_kind_of_value(db):
    db.execute("CREATE TEMP TABLE t (i integer, f float8, b boolean, s text, at timestamptz)")
    times = pd.to_datetime(["1999-01-01T00:00:00.000001Z", "2030-01-01T00:00:00.000000Z", None])
    frame = pd.DataFrame({"i": [1, 2, 3], "f": [0.1, np.nan, np.inf], "b": [True, False, True], "s": ["é", "", None]})
    db.copy("t", frame.assign(at=times))
    assert [tuple(row.values()) for row in db.rows("SELECT * FROM t ORDER BY i")] == [
        (1, 0.1, True, "é", times[0]),
        (2, None, False, "", times[1]),
        (3, np.inf, True, None, None),
    ]


def test_a_store_newer_than_the_code_is_refused(db, nightbench):
    db.execute("INSERT INTO migration VALUES ('9999_future')")
    reply = nightbench("incidents")
    assert reply.status == 3
    assert "newer nightbench" in reply.err


def test_a_bad_url_is_named_without_its_password():
    with pytest.raises(SetupError) as raised, connect("mysql:secret"):
        pass
    assert "secret" not in str(raised.value)


def test_a_backup_restores_whole_and_never_over_results(nights, new_database, nightbench, monkeypatch):
    nights.steady(2)
    before = nights.run(0.2)
    assert nightbench("database", "backup", "store.dump").status == 0
    assert "holds results" in nightbench("database", "restore", "store.dump").err

    monkeypatch.setenv("NIGHTBENCH_DATABASE_URL", new_database())
    nightbench("incidents")  # a store that has only been looked at is still empty
    assert nightbench("database", "restore", "store.dump").status == 0
    after = nights.run(0.2)
    assert (after.status, after.incidents[0].first_bad_run) == (1, before.run)


def test_an_administrator_can_run_the_printed_schema(new_database, nightbench):
    url = new_database()
    role = url.rpartition("/")[2]
    with connect(url, migrate=False) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'plain'")
        admin.execute(nightbench("database", "schema", "--owner", role).out)
        applied = admin.rows("SELECT * FROM migration")
    with connect(f"postgresql://{role}:plain@{url.partition('@')[2]}") as db:
        assert db.rows("SELECT * FROM migration") == applied
        assert db.rows("SELECT * FROM run") == []


def test_a_lock_does_not_hide_the_error_of_its_block(db):
    with pytest.raises(DivisionByZero), db.transaction(), db.lock("test"):
        db.execute("SELECT 1 / 0")
    assert db.rows("SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()") == []


def test_a_damaged_port_file_stops_nothing(home):
    hold()[0].communicate("\n")
    wait_until(lambda: not servers(home))
    (home / "postgres/port").write_bytes(b"")
    user, url = hold()
    user.communicate("\n")
    assert url
