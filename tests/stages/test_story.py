"""Whole nights through the real command, with nothing made up."""

import signal
import subprocess
import sys

import pytest

from tests import story
from tests.waiting import wait_until


def states(reply):
    return {(case["case"], case["variant"]): case["state"] for case in reply.json["cases"]}


def test_a_slow_down_is_caught_explained_tuned_and_closed(db, nightbench, tmp_path):
    story.write(tmp_path)
    for _ in range(2):
        steady = nightbench("run", "--json")
        assert (steady.status, steady.json["incidents"], steady.json["tunings"]) == (0, [], [])
    metrics = steady.json["cases"][0]["metrics"]
    assert metrics["throughput"] * metrics["step_time"] == pytest.approx(32, rel=0.25)

    story.write(tmp_path, slow=True)
    slow = nightbench("run", "--json")
    assert (slow.status, states(slow)) == (1, {("mine", "default"): "regressed"})
    [incident], [tuning] = slow.json["incidents"], slow.json["tunings"]
    assert (incident["state"], incident["cases"]) == ("open", ["mine"])
    assert (slow.json["cases"][0]["evidence"], incident["explanation"]["conclusion"]) == ("paired", "software")
    assert "bench.py" in incident["summary"]
    assert (tuning["promoted"], tuning["best"]) == (True, {"workers": 4})

    after = nightbench("run", "--json")
    assert (after.status, states(after)) == (1, {("mine", "default"): "regressed", ("mine", "tuned"): "learning"})
    assert ([incident["id"] for incident in after.json["incidents"]], after.json["tunings"]) == ([incident["id"]], [])

    story.write(tmp_path)
    mended = nightbench("run", "--json")
    assert (mended.status, mended.json["incidents"]) == (0, [])

    plan = nightbench("run", "--dry-run", "--json").json
    assert [(job["variant"], job["expected_seconds"] > 0) for job in plan["cases"]] == [
        ("default", True),
        ("tuned", True),
    ]


def test_a_crash_and_a_time_out_are_named_and_lose_no_other_result(db, nightbench, tmp_path):
    hanging = '[cases.stuck]\nworkload = "hang.py:hang"\ntimeout = "2s"'
    story.write(tmp_path, suite=story.SUITE + story.CRASHING_CASE + hanging)
    (tmp_path / "hang.py").write_text("import time\ndef hang():\n    time.sleep(999)")
    reply = nightbench("run")
    assert reply.status == 3
    assert "the data set is gone" in reply.out
    assert db.column("SELECT state FROM outcome ORDER BY case_name") == ["failed", "learning", "failed"]
    assert db.column("SELECT document ->> 'failure' FROM result WHERE case_name = 'stuck'") == ["timed_out"]


def test_an_interrupted_night_blames_no_case(db, tmp_path):
    (tmp_path / "nightbench.toml").write_text('[cases.stuck]\nworkload = "hang.py:hang"')
    (tmp_path / "hang.py").write_text("import time\ndef hang():\n    open('began', 'w').close()\n    time.sleep(999)")
    night = subprocess.Popen([sys.executable, "-m", "pipeline", "run"], cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    wait_until((tmp_path / "began").exists)
    night.send_signal(signal.SIGINT)
    assert (night.communicate()[1].splitlines()[-1], night.returncode) == ("measuring stuck", 130)


def test_an_interrupted_night_is_held_to_its_own_suite(db, nightbench, tmp_path, home):
    (tmp_path / "bench.py").write_text("import time\ndef work(seconds):\n    return lambda: time.sleep(seconds)")
    case = '[cases.{}]\nworkload = "bench.py:work"\nparams.seconds = {}\ninterval = "50%"\n'
    wanted = 'expectations = [{type = "ExpectColumnValuesToBeNull", kwargs.column = "value"}]\n'
    (tmp_path / "first.toml").write_text(case.format("a", 0.01) + wanted + case.format("stuck", 999))
    (tmp_path / "nightbench.toml").write_text(case.format("b", 0.01))
    night = subprocess.Popen([sys.executable, "-m", "pipeline", "run", "--suite", "first.toml"], cwd=tmp_path)
    wait_until(lambda: list(home.glob("waiting/*/*.json")))
    night.send_signal(signal.SIGINT)
    night.wait()
    assert nightbench("run").status == 0
    assert db.column("SELECT state FROM outcome ORDER BY case_name") == ["regressed", "learning", "missing"]


def test_what_does_not_fit_the_window_is_missing(db, nightbench, tmp_path):
    story.write(tmp_path, suite='[executors.local]\nwindow = "1ms"\n' + story.SUITE)
    reply = nightbench("run", "--json")
    assert (reply.status, states(reply)) == (3, {("mine", "default"): "missing"})
    assert "out of time" in reply.json["cases"][0]["reason"]


def test_a_bad_suite_is_wrong_input(nightbench, tmp_path):
    story.write(tmp_path, suite=story.SUITE + "itmes = 3")
    reply = nightbench("run", "--json")
    assert (reply.status, reply.out) == (2, "")
    assert "did you mean 'items'" in reply.err
