import os
import subprocess
from datetime import UTC, datetime

import pytest

from pipeline.errors import InputError
from pipeline.launchers import servers
from pipeline.launchers.side import Side
from pipeline.measure import compare, measure, open_bench
from pipeline.measure.comparison_text import read_side
from pipeline.measure.pull_request import CaseCheck, Status
from pipeline.measure.pull_request_report import report
from pipeline.suite import Suite


def test_a_large_gap_is_found_in_either_direction(case):
    quick, slow = Side(case(), {"ms": 2}), Side(case(), {"ms": 20})
    found = compare(quick, slow, budget=60)
    assert found.verdict == "slower" and 1 < found.low < found.ratio < found.high
    assert len(found.a.launches) == len(found.b.launches) >= 3
    with open_bench(case()) as bench:
        assert compare(slow, quick, budget=60, bench=bench).verdict == "faster"


def test_a_change_below_the_threshold_is_the_same(case):
    side = Side(case(params={"ms": 10}))
    assert compare(side, side, budget=60, threshold=0.9).verdict == "same"


def test_a_side_that_fails_is_named(case):
    found = compare(Side(case()), Side(case(), {"typo": 1}), budget=60)
    assert (found.verdict, found.ratio, found.b.state) == ("undecided", None, "failed")
    assert found.reason.startswith("side B: TypeError")


def test_a_spent_budget_is_undecided(case):
    side = Side(case(params={"ms": 600_000}))
    found = compare(side, side, budget=0.5)
    assert (found.verdict, found.a.state) == ("undecided", "missing")


def test_a_slow_first_pair_does_not_end_the_comparison(case):
    text = """
        import os, time
        def make(ms):
            if not os.path.exists("compiled"):
                time.sleep(8)
                open("compiled", "w").close()
            return lambda: time.sleep(ms / 1000)
    """
    assert len(compare(Side(case(text), {"ms": 2}), Side(case(text), {"ms": 20}), budget=16).a.launches) > 1


def test_both_sides_take_their_turns_on_one_core_and_keep_the_others(case, tmp_path):
    text = """
        import ctypes, os, time
        def make(start):
            allowed, core = os.sched_getaffinity(0), ctypes.CDLL(None).sched_getcpu
            seen = open("cores", "a", buffering=1)
            def step():
                assert os.sched_getaffinity(0) == allowed
                print(core(), file=seen)
                os.sched_setaffinity(0, [sorted(allowed)[start]])  # as if the kernel had moved it
                os.sched_setaffinity(0, allowed)
                time.sleep(0.03)
            return step
    """
    compare(Side(case(text), {"start": 0}), Side(case(text), {"start": -1}), budget=60, threshold=0.9)
    cores = (tmp_path / "cores").read_text().split()
    assert cores.count(str(max(os.sched_getaffinity(0)))) > 0.75 * len(cores)


def test_sides_that_cannot_live_together_take_turns_as_launches(case):
    text = """
        import fcntl, time
        def make(ms):
            make.lock = open("lock", "w")
            fcntl.flock(make.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lambda: time.sleep(ms / 1000)
    """
    found = compare(Side(case(text), {"ms": 2}), Side(case(text), {"ms": 20}), budget=60)
    assert found.verdict == "slower" and "launch by launch" in found.reason


def test_a_slow_loader_cannot_catch_up_during_the_other_sides_turn(case):
    text = """
        import queue, threading, time
        def make(load_ms):
            batches = queue.Queue(8)
            def load():
                while True:
                    for _ in range(load_ms):
                        time.sleep(0.001)
                    batches.put(0)
            threading.Thread(target=load, daemon=True).start()
            return lambda: [batches.get(), time.sleep(0.004)]
    """
    found = compare(Side(case(text), {"load_ms": 1}), Side(case(text), {"load_ms": 8}), budget=60, threshold=0.2)
    assert found.verdict == "slower"


@pytest.fixture
def interpreters(case, library, monkeypatch):
    """Two sides with an interpreter each. A side's nth interpreter takes the nth of its `ms` a step, or the last."""
    monkeypatch.setattr(servers, "SLOW_IMPORT", 0)

    def make(**ms):
        imports = library(
            "import os\nside = os.environ['SIDE']\nopen('imports', 'a').write(side)\n"
            f"MS = {ms}[side][:open('imports').read().count(side)][-1]"
        )
        text = "import heavy, time\ndef make(): return lambda: time.sleep(heavy.MS / 1000)"
        return [Side(case(text, env={"SIDE": name})) for name in ms], imports

    return make


@pytest.mark.parametrize(
    ("a", "b", "verdict", "fewest_rounds"),
    [([10], [10], "same", 1), ([10], [40], "slower", 3), ([10], [40, 10], "same", 2), ([40, 10], [10], "same", 2)],
)
def test_one_unlucky_interpreter_does_not_decide(interpreters, a, b, verdict, fewest_rounds):
    sides, imports = interpreters(a=a, b=b)
    assert compare(*sides, budget=120, threshold=0.9).verdict == verdict
    assert imports.read_text().count("b") >= fewest_rounds


def test_a_difference_that_new_interpreters_cannot_repeat_is_undecided(interpreters):
    sides, _ = interpreters(a=[10, 600_000], b=[40])
    found = compare(*sides, budget=6, threshold=0.9)
    assert found.verdict == "undecided" and found.ratio > 2


def test_sides_share_their_interpreter_and_get_a_new_one_for_each_pair_if_that_is_cheap(case, library, monkeypatch):
    imports, mine = library(""), case("import heavy, time\ndef make(ms): return lambda: time.sleep(ms / 1000)")
    for slow_import in (0, 60):
        monkeypatch.setattr(servers, "SLOW_IMPORT", slow_import)
        imports.write_text("")
        found = compare(Side(mine, {"ms": 2}), Side(mine, {"ms": 20}), budget=60)
        assert found.verdict == "slower"
        assert len(imports.read_text()) == (len(found.a.launches) if slow_import else 1)


OWN = """
    import pathlib, time
    from parts.pace import MS
    def make():
        data = int(pathlib.Path(__file__).with_name("data").read_text())
        return lambda: [time.sleep(MS / 1000), MS, data]
"""


@pytest.fixture
def project(case, tmp_path):
    (tmp_path / "data").write_text("7")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/pace.py").write_text("from .old import MS")
    (tmp_path / "parts/old.py").write_text("MS = 2")
    return case(OWN)


def slow_down(folder):
    (folder / "parts/old.py").unlink()
    (folder / "parts/pace.py").write_text("MS = 20")


def test_recorded_software_runs_its_old_modules_even_deleted_ones(project, tmp_path):
    good = measure(project, run="n", launches=1)
    slow_down(tmp_path)
    found = compare(Side(project, software=good.software), Side(project), budget=60)
    assert found.verdict == "slower"
    assert (found.a.fingerprint[:2], found.b.fingerprint[:2]) == ([2, 7], [20, 7])
    assert found.a.software.files == good.software.files


def test_recorded_variables_are_restored(case):
    text = "import os, time\ndef make(): return lambda: time.sleep(float(os.environ.get('PAUSE', 0.002)))"
    good = measure(case(text), run="n", launches=1)
    today = case(text, env={"PAUSE": "0.02"})
    assert compare(Side(today, software=good.software), Side(today), budget=60).verdict == "slower"


def test_the_command_compares_a_git_revision_with_the_work_tree(project, tmp_path, nightbench):
    (tmp_path / "nightbench.toml").write_text('[cases.mine]\nworkload = "bench.py:make"\ngpus = 0')
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for words in (["init", "-q"], ["add", "bench.py", "parts"], ["commit", "-qm", "quick"]):
        subprocess.run(git + words, cwd=tmp_path, check=True)
    slow_down(tmp_path)
    reply = nightbench("compare", "mine", "-a", "revision=HEAD")
    assert reply.status == 1 and "B is slower" in reply.out and "| A: revision=HEAD |" in reply.out
    unknown = nightbench("compare", "mine", "-a", "revision=nope", "--json")
    assert (unknown.status, unknown.json["verdict"]) == (3, "undecided") and "nope" in unknown.json["reason"]
    assert nightbench("compare", "mine", "-a", "nonsense").status == 2


def test_the_measure_command_writes_every_result_and_fails_for_one(case, tmp_path, nightbench):
    case("def make(): return int\ndef broken(): 1 / 0")
    (tmp_path / "nightbench.toml").write_text('[cases]\na.workload = "bench.py:make"\nb.workload = "bench.py:broken"')
    reply = nightbench("measure", "--out", "out", "--json")
    assert reply.status == 3 and [each["state"] for each in reply.json["cases"]] == ["ok", "failed"]
    assert sorted(map(str, (tmp_path / "out").iterdir())) == sorted(
        str(tmp_path / each["file"]) for each in reply.json["cases"]
    )


def test_a_secret_in_the_source_is_not_recorded_yet_the_source_runs_again(case, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "monotonic")
    mine = case("import time\ndef make(): return lambda: time.monotonic() > 0")
    good = measure(mine, run="n", launches=1)
    assert "monotonic" not in good.model_dump_json()
    assert compare(Side(mine, software=good.software), Side(mine), budget=60, threshold=0.9).a.state == "ok"


def test_a_typo_that_keywords_would_swallow_is_refused(case):
    mine = case("def make(batch=1, **options): return int", params={"workers": 1})
    suite = Suite(cases=[mine])
    assert read_side(suite, mine, ["workers=4", "batch=2"]).tuned == {"workers": 4, "batch": 2}
    with pytest.raises(InputError, match="no parameter 'wrokers'; did you mean 'workers'"):
        read_side(suite, mine, ["wrokers=4"])


def test_a_typo_is_refused_by_the_launch_where_the_file_does_not_show_the_function(case):
    mine = case("make = lambda **options: int", params={"workers": 1})
    found = compare(Side(mine), read_side(Suite(cases=[mine]), mine, ["wrokers=4"]), budget=60)
    assert found.verdict == "undecided" and "did you mean 'workers'" in found.reason


def test_a_secret_in_a_side_is_in_neither_the_report_nor_the_results(case):
    mine, words = case("def make(api_key=''): return int"), ["api_key=open sesame"]
    found = compare(Side(mine), read_side(Suite(cases=[mine]), mine, words), budget=60, threshold=0.9)
    text = report([CaseCheck(mine.name, Status.PASSED, found)], [], words)
    assert "api" in text and "sesame" not in text + found.model_dump_json()


@pytest.mark.parametrize(("zone", "muted"), [("UTC", True), ("Asia/Tokyo", False)])
def test_a_mute_ends_at_midnight_in_the_suites_time_zone(case, monkeypatch, zone, muted):
    monkeypatch.setattr("pipeline.suite.model.now", lambda: datetime(2030, 1, 1, 20, tzinfo=UTC))
    mine = case(mute={"until": "2030-01-01", "why": "known"})
    assert mine.muted(Suite(cases=[mine], timezone=zone).today()) is muted
