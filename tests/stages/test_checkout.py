"""Real nights of a git repository: a branch's tip, and a baseline that another machine made."""

import subprocess

SUITE = """
artifacts = "../shared"
[checkout]
branch = "main"
[cases.mine]
workload = "bench.py:train"
min_change = "10%"  # tests share their machine
interval = "50%"
tags = ["nightly"]
params = { workers = 1 }
tune = { workers = [1, 4] }
[cases.other]
workload = "bench.py:train"
"""
BENCH = """
import pathlib, time

def train(workers=1):
    seconds = float(pathlib.Path("seconds.txt").read_text())
    return lambda: time.sleep(seconds / workers)
"""


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=Dev", "-c", "user.email=dev@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, subject, seconds):
    (folder / "seconds.txt").write_text(str(seconds))
    git(folder, "add", "--all")
    git(folder, "commit", "--message", subject)
    return git(folder, "rev-parse", "HEAD")


def test_a_night_runs_the_tip_against_a_baseline_from_another_machine(db, nightbench, tmp_path, monkeypatch):
    upstream = tmp_path / "upstream"
    git(tmp_path, "init", "--initial-branch=main", upstream)
    (upstream / "nightbench.toml").write_text(SUITE)
    (upstream / "bench.py").write_text(BENCH)
    first = commit(upstream, "Start", 0.01)
    git(tmp_path, "clone", upstream, "clone")
    (tmp_path / "clone/seconds.txt").write_text("an edit that no night may run")

    def night():
        return nightbench("run", "--suite", "clone/nightbench.toml", "--tag", "nightly", "--json")

    [case] = night().json["cases"]
    assert (case["state"], case["commit"], case["dirty"]) == ("learning", first, False), case["reason"]

    slow = commit(upstream, "Wait longer", 0.02)
    monkeypatch.setenv("NIGHTBENCH_HOME", str(tmp_path / "another machine"))
    reply = night().json
    [case], [incident] = reply["cases"], reply["incidents"]
    assert (case["state"], case["evidence"], case["commit"]) == ("regressed", "paired", slow)
    assert "Wait longer" in incident["summary"]
    assert [tuning["best"] for tuning in reply["tunings"]] == [{"workers": 4}], reply["tunings"]
    assert db.column("SELECT commit FROM history WHERE metric = 'throughput' ORDER BY time") == [first, slow]
    assert db.column("SELECT after FROM environment_changes WHERE kind = 'commit'") == [slow]
    assert git(tmp_path / "clone", "rev-parse", "HEAD") == first
