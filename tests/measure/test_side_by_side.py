"""Launches that are built at the same time, and cases that compile at the same time."""

import json
import logging
from pathlib import Path

import pytest

from pipeline.launchers import servers
from pipeline.launchers.side import Side
from pipeline.measure import Job, compare, compiling, job_progress, measure, measure_all, measuring, side_by_side
from pipeline.measure.job_progress import JobProgress
from pipeline.suite import load_suite

# Each launch notes when it was built, and when each of its later steps ran.
NOTING = """
import json, os, time

def make():
    def note(kind, seconds):
        started = time.monotonic()
        time.sleep(seconds)
        with open("notes", "a") as notes:
            print(json.dumps([kind, os.getpid(), started, time.monotonic()]), file=notes)

    {before}
    note("build", 0.5)
    steps = iter(range(10**6))
    return lambda: note("timed" if next(steps) >= 1 else "first", 0.002)
"""


@pytest.fixture
def large_host(monkeypatch):
    """A host with cores to spare, whose framework is slow to import."""
    monkeypatch.setattr(side_by_side, "CORES_A_BUILD", 0.25)
    monkeypatch.setattr(compiling, "CORES_A_BUILD", 0.25)
    monkeypatch.setattr(servers, "SLOW_IMPORT", -1)


def overlapping(folder):
    """The kinds of work that two launches did at the same time."""
    notes = [json.loads(line) for line in (folder / "notes").read_text().splitlines()]
    return {(a[0], b[0]) for a in notes for b in notes if a[1] != b[1] and a[2] < b[3] and b[2] < a[3]}


def test_later_launches_are_built_together_and_timed_apart(case, large_host, tmp_path):
    result = measure(case(NOTING.format(before="")), run="n", launches=4)
    assert (result.state, len(result.launches), len(result.readings("setup_time"))) == ("ok", 4, 1)
    assert ("build", "build") in overlapping(tmp_path)
    assert not any("timed" in kinds for kinds in overlapping(tmp_path))


def test_launches_that_cannot_share_a_file_are_built_one_at_a_time(case, large_host):
    locking = "import fcntl; make.lock = open('lock', 'w'); fcntl.flock(make.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)"
    result = measure(case(NOTING.format(before=locking)), run="n", launches=3)
    assert (result.state, len(result.readings("setup_time"))) == ("ok", 3)


def test_launches_with_a_loader_are_built_one_at_a_time(case, large_host):
    loader = "import threading; threading.Thread(target=time.sleep, args=[60], daemon=True).start()"
    assert len(measure(case(NOTING.format(before=loader)), run="n", launches=3).readings("setup_time")) == 3


def test_launches_that_would_not_fit_on_the_card_are_built_one_at_a_time(case, large_host, cards):
    cards.free = 2**30
    assert len(measure(case(NOTING.format(before="")), run="n", launches=3).readings("setup_time")) == 3


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_built_ins_compile_together_and_each_keeps_the_cost_of_its_compile(tmp_path, large_host, monkeypatch, caplog):
    table = 'workload = "torch.moe"\nparams = { size = "tiny", kernel = "sorted", compile = true }'
    (tmp_path / "nightbench.toml").write_text(f"[cases.a]\n{table}\nmatrix = {{ seed = [1, 2] }}")
    jobs = [Job(case) for case in load_suite(tmp_path / "nightbench.toml").cases]
    monkeypatch.setattr("pipeline.launchers.compile_cache.made_once", lambda kind, key, *_, **__: made(tmp_path / key))
    with caplog.at_level(logging.INFO):
        results = list(measure_all(jobs, run="n", launches=1))
    assert caplog.text.count("compiling 2 cases side by side") == 1
    for result in results:
        assert result.state == "ok" and result.value("compile_cpu_time") > 1
        assert not {"compile_time_cold", "compile_time_cached"} & result.metrics.keys()
    assert not list(tmp_path.glob("*/cpu-seconds"))


def made(folder: Path):
    folder.mkdir(exist_ok=True)
    return folder


def test_the_time_left_comes_from_earlier_nights_and_else_from_tonights_other_cases(monkeypatch):
    monkeypatch.setattr(job_progress.time, "monotonic", lambda: 100)
    done = JobProgress("a", usual_seconds=5, started=10, ended=70)
    running = JobProgress("b", usual_seconds=200, activity=lambda: "launch 2", started=70)
    new = JobProgress("c")
    assert job_progress.sentence([done, running, new], 1) == "b: launch 2, after 30 s; 1 of 3 done, about 5 min left"
    assert job_progress.seconds_left([done, running, new], at_once=4) == 170
    running.usual_seconds = None
    assert job_progress.sentence([running], 1) == "b: launch 2, after 30 s"


def test_a_slow_case_says_what_it_is_doing(case, monkeypatch, caplog):
    monkeypatch.setattr(measuring, "PROGRESS_EVERY", 0.1)
    with caplog.at_level(logging.INFO):
        list(measure_all([Job(case(NOTING.format(before="")), usual_seconds=600)], run="n", launches=1))
    assert any(line.startswith("bench: launch 1, after") and line.endswith("10 min left") for line in caplog.messages)


GRAPH = """
import fcntl, time

class CUDAGraph:
    pass

def make(capture_at=0):
    card, graphs, steps = open("card", "w"), [], iter(range(10**6))
    try:
        fcntl.flock(card, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        open("shared", "w")

    def step():
        if next(steps) == capture_at:
            graphs.append((CUDAGraph(), card))
        time.sleep(0.002)
    return step
"""


def test_a_case_with_a_cuda_graph_never_shares_its_card(case, large_host, cards, tmp_path):
    assert len(measure(case(GRAPH), run="n", launches=3).launches) == 3
    found = compare(Side(case(GRAPH)), Side(case(GRAPH)), budget=30, threshold=0.5)
    assert "launch by launch" in found.reason and not (tmp_path / "shared").exists()


@pytest.mark.parametrize("capture_at", [0, 8])
def test_a_pair_is_void_where_a_graph_shows_only_once_both_are_on_the_card(case, cards, capture_at):
    eager, graph = (Side(case(GRAPH), {"capture_at": step}) for step in (-1, capture_at))
    assert "launch by launch" in compare(eager, graph, budget=30, threshold=0.5).reason
