"""Launches that are built at the same time, and cases that compile at the same time."""

import json
import logging
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from pipeline.faults import Fault
from pipeline.gpus.leases import Lease
from pipeline.launchers import compile_cache, servers
from pipeline.launchers.side import PreparedSide, Side
from pipeline.measure import Job, compare, compiling, job_progress, measure, measure_all, measuring, side_by_side
from pipeline.measure.bench import Bench
from pipeline.measure.job_progress import JobProgress
from pipeline.processes import memory
from pipeline.results import Profile, Software
from pipeline.suite import Case, load_suite
from pipeline.time_limit import TimeLimit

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


def test_a_build_that_waits_for_a_frozen_launchs_lock_does_not_fail_the_case(case, large_host, monkeypatch):
    monkeypatch.setattr("pipeline.measure.alone.AMPLE_TIME", 0.5)
    locking = "import fcntl; make.lock = open('lock', 'w'); fcntl.flock(make.lock, fcntl.LOCK_EX)"
    result = measure(case(NOTING.format(before=locking), timeout=30), run="n", launches=3)
    assert (result.state, len(result.readings("setup_time"))) == ("ok", 3)


def test_every_launch_gives_a_start_up_time_that_is_in_question(case, large_host):
    [result] = measure_all([Job(case(), wanted=("setup_time",))], run="n", launches=3)
    found = compare(Side(case()), Side(case()), budget=30, threshold=0.5, wanted=["setup_time"])
    assert len(result.readings("setup_time")) == 3
    assert len(found.b.readings("setup_time")) == len(found.b.launches) >= 3


def test_launches_that_share_checkpoints_are_built_one_at_a_time(case, large_host):
    training = case("def make(checkpoint_dir): return int", params={"checkpoint_dir": "saved"})
    assert len(measure(training, run="n", launches=3).readings("setup_time")) == 3


def test_a_discarded_first_launch_does_not_cost_the_profile(case, monkeypatch):
    neighbours = iter([Fault("busy", "contaminated")])

    def require_alone(bench):
        for fault in neighbours:
            raise fault

    monkeypatch.setattr(Bench, "require_alone", require_alone)
    monkeypatch.setattr("pipeline.launchers.forked.ForkedLaunch.trace", lambda *_: None)
    monkeypatch.setattr("pipeline.formats.traces.read_trace", lambda _: Profile(steps=1, step_ms=1, busy_ms=1, rows=[]))
    assert measure(case(), run="n", launches=1, trace=True).profile


@pytest.mark.parametrize(
    ("line", "folder", "limit_file", "held"),
    [
        ("0::/job/step", "job", "memory.max", "anon"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_memory_limit_of_a_pod_or_a_job_counts(tmp_path, monkeypatch, line, folder, limit_file, held):
    (tmp_path / "groups").write_text(f"{line}\n")
    for group, limit in ((tmp_path / folder, "5000"), (tmp_path / folder / "step", "max")):
        group.mkdir(parents=True)
        (group / limit_file).write_text(f"{limit}\n")
        (group / "memory.stat").write_text(f"{held} 1000\nfile 3000\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(memory, "_MOUNT", tmp_path)
    assert memory.available_memory() == 4000


def test_launches_with_a_loader_are_built_one_at_a_time(case, large_host):
    loader = "import threading; threading.Thread(target=time.sleep, args=[60], daemon=True).start()"
    assert len(measure(case(NOTING.format(before=loader)), run="n", launches=3).readings("setup_time")) == 3


def test_launches_whose_steps_keep_several_cores_busy_are_built_one_at_a_time(case, large_host, monkeypatch):
    monkeypatch.setattr(side_by_side, "MOST_BUSY_CORES", 0.1)  # A loaded host may not give a step even one core.
    computing = case("def make(): return lambda: sum(range(10**5))")
    found = compare(Side(computing), Side(computing), budget=30, threshold=0.5)
    assert len(found.b.readings("setup_time")) == len(found.b.launches) >= 3
    assert len(measure(computing, run="n", launches=3).readings("setup_time")) == 3
    sleeping = case("import time\ndef make(): return lambda: time.sleep(0.02)")
    assert len(measure(sleeping, run="n", launches=3).readings("setup_time")) == 1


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


@pytest.fixture
def compiled_side(tmp_path, monkeypatch):
    """Makes the side of a built-in that compiles. Its environment is pretended, so it cannot be launched."""

    def prepare(side, *_):
        built = SimpleNamespace(key="torch", python=Path("python"), image=None)
        return PreparedSide(side, built, Software(packages={"torch": "2.11.0"}, variables=side.case.env))

    def make(tuned=None, env=None, **params):
        case = Case(
            name="c", root=tmp_path, workload="torch.pretrain", params={"compile": True, **params}, env=env or {}
        )
        return Side(case, tuned or {})

    monkeypatch.setattr(PreparedSide, "make", prepare)
    monkeypatch.setattr(compile_cache, "made_once", lambda kind, key, *_, **__: made(tmp_path / key))
    return make


def test_only_sound_neighbours_compile_together_and_on_few_servers(compiled_side, case, large_host, monkeypatch):
    own, sound = compiled_side(), compiled_side(seed=1)
    refused = compiled_side(seed=2, tuned={"no_longer_a_parameter": 1})
    saving = compiled_side(checkpoint_dir="saved", checkpoint_every=1)
    on_own_servers = [compiled_side(env={"OMP_NUM_THREADS": str(threads)}) for threads in range(1, 9)]
    compiled = []
    monkeypatch.setattr(compiling, "_compile", lambda plan, *_: compiled.append(plan.side))
    bench = Bench(PreparedSide.make(own), Lease([], (0,), [], 0), None, TimeLimit())
    compiling.compile_side_by_side(bench, [own, refused, saving, sound, *on_own_servers], "n")
    expected = [own, sound, *on_own_servers[: servers.MOST_IDLE - 1]]
    assert len(compiled) == len(expected) and all(side in compiled for side in expected)


def test_what_a_killed_night_compiled_beside_others_is_dropped(compiled_side, tmp_path):
    plan = PreparedSide.make(compiled_side())
    cache = compile_cache.CompileCache(plan, "H200")
    with cache.filled_beside_others():
        (made(cache.folder / "inductor") / "kernel.py").touch()
        assert compile_cache.CompileCache(plan, "H200").has_files  # as the launch that compiles sees it
        shutil.copytree(cache.folder, tmp_path / "at the kill")
        cache.keep_for_later(cpu_seconds=1)
    assert not compile_cache.CompileCache(plan, "H200").was_empty
    shutil.copytree(tmp_path / "at the kill", cache.folder, dirs_exist_ok=True)
    assert compile_cache.CompileCache(plan, "H200").was_empty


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
    running.takes_turns = True
    assert job_progress.sentence([done, running, new], 1) == "b: launch 2, after 30 s; 1 of 3 done"
    running.takes_turns, running.usual_seconds = False, None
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
