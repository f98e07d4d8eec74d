"""No descendant outlives a launch, and nothing else is touched."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from pipeline.faults import Fault
from pipeline.processes.process import Process
from pipeline.time_limit import TimeLimit

ESCAPING = """
import os, pathlib, signal, time

def make():
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            signal.signal(signal.SIGTERM, signal.SIG_IGN if os.environ.get("DEAF") else signal.SIG_DFL)
            pathlib.Path("draft").write_text(str(os.getpid()))
            os.rename("draft", "pid")
            time.sleep(120)
        os._exit(0)
    time.sleep(120)
"""


def until(condition):
    patience = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < patience
        time.sleep(0.02)


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("number", "deaf"), [(signal.SIGKILL, "1"), (signal.SIGTERM, "")])
def test_a_killed_or_cancelled_parent_leaves_no_descendant_and_kills_nothing_else(tmp_path, number, deaf):
    (tmp_path / "bench.py").write_text(ESCAPING)
    (tmp_path / "nightbench.toml").write_text(f'[cases.a]\nworkload = "bench.py:make"\nenv.DEAF = "{deaf}"')
    bystander = subprocess.Popen(["sleep", "120"])
    parent = subprocess.Popen([sys.executable, "-m", "pipeline", "measure", "--out", "out"], cwd=tmp_path)
    try:
        until((tmp_path / "pid").exists)
        family = psutil.Process(parent.pid).children(recursive=True)
        assert int((tmp_path / "pid").read_text()) in [each.pid for each in family]
        parent.send_signal(number)
        assert parent.wait(60) != 0
        until(lambda: all(map(gone, family)))
        assert bystander.poll() is None
    finally:
        for each in (parent, bystander):
            each.kill()
            each.wait()


def run(script, tmp_path):
    return Process.spawn(["sh", "-c", script], variables=os.environ, cwd=tmp_path)


def test_a_program_that_ends_takes_its_daemons_along(tmp_path):
    process = run("setsid sleep 120 & echo $!; exit 3", tmp_path)
    assert process.wait(TimeLimit()) == 3
    assert not psutil.pid_exists(int(process.log))


def test_at_the_time_limit_sigterm_comes_first(tmp_path):
    process = run("trap 'echo tidied; exit' TERM; echo ready; while :; do sleep 1; done", tmp_path)
    until(lambda: process.log)
    with pytest.raises(Fault, match="timed out"):
        process.wait(TimeLimit().within(0.01))
    assert "tidied" in process.log


def test_a_missing_program_is_named(tmp_path):
    process = Process.spawn(["no-such-program"], variables=os.environ, cwd=tmp_path)
    assert "cannot run no-such-program" in process.death().reason
