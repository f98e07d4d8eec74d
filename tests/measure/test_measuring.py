import sys
from datetime import timedelta
from pathlib import Path

import pytest

from pipeline.faults import Fault
from pipeline.launchers import servers
from pipeline.launchers.preload import Imports
from pipeline.measure import Job, measure, measure_all, open_bench
from pipeline.results import Result, now
from pipeline.suite import Environment


def once(case, **options):
    return measure(case, run="night", launches=1, **options)


def test_a_result_holds_its_evidence(case):
    result = measure(case(params={"ms": 2, "batch": 4}, items="batch"), run="night", tuned={"batch": 8})
    assert (result.state, result.params, result.variant) == ("ok", {"ms": 2, "batch": 4}, "tuned")
    assert result.defaults == {"ms": 1, "batch": 4}
    assert 3 <= len(result.launches) <= 20
    assert result.value("step_time") >= 0.002
    launch = result.launches[0]
    steady = launch.samples[launch.warmup :]
    assert launch.metrics["throughput"] == pytest.approx(8 * len(steady) / sum(steady), rel=1e-4)
    assert result.fingerprint == [1.5] * 3
    assert "pytest" in result.software.packages
    assert result.software.reads.files == ["bench.py"]
    assert Result.model_validate_json(result.model_dump_json()) == result


def test_launches_are_fresh_and_seeded(case):
    text = "import os, random\nseen = []\ndef make():\n    seen.append(0)\n    print(os.getpid())\n"
    result = measure(case(text + "    return lambda: [len(seen), random.random()]"), run="night", launches=2)
    assert result.fingerprint[0] == 1
    assert len(set(Path(result.artifacts["log"]).read_text().split())) == 2


@pytest.mark.parametrize("how", ["step.wait = wait", "Late.block_until_ready = wait"])
def test_work_that_finishes_later_on_the_device_is_timed_and_a_slow_first_step_is_not(case, how):
    text = f"""
        import time
        class Late: pass
        def make():
            done, calls = [0.0], []
            def step():
                done[0] = max(done[0], time.monotonic()) + (0.05 if calls else 0.6)
                calls.append(0)
                return Late()
            def wait(*_):
                time.sleep(max(done[0] - time.monotonic(), 0))
            {how}
            return step
    """
    [launch] = once(case(text)).launches
    assert launch.samples[0] >= 0.6 and launch.warmup >= 1
    assert 0.05 <= launch.metrics["step_time"] < launch.samples[0] / 2


@pytest.mark.parametrize(
    ("body", "state", "failure", "said"),
    [
        ("raise ValueError('bad batch')", "failed", "crashed", "ValueError: bad batch"),
        ("raise ValueError(chr(0xDC80) + chr(0) + '!')", "failed", "crashed", "\\udc80!"),
        ("raise RuntimeError('CUDA out of memory')", "failed", "out_of_memory", "out of memory"),
        ("os.kill(os.getpid(), 9)", "failed", "out_of_memory", "SIGKILL"),
        ("print('last words'); os.kill(os.getpid(), 11)", "failed", "crashed", "SIGSEGV; the log ends: last words"),
        ("os._exit(0)", "failed", "crashed", "exited with status 0"),
        ("raise SystemExit(0)", "failed", "crashed", "SystemExit"),
        ("return float('nan')", "invalid", None, "NaN"),
        ("calls.append(0); return [1, float('inf') if len(calls) > 4 else 1]", "invalid", None, "infinity"),
    ],
)
def test_a_fault_is_a_state_with_its_cause(case, body, state, failure, said):
    result = once(case(f"import os\ncalls = []\ndef make():\n    def step():\n        {body}\n    return step"))
    assert (result.state, result.failure) == (state, failure)
    assert said in result.reason


@pytest.mark.parametrize(
    ("text", "settings", "said"),
    [
        ("def make(): pass", {}, "must return the function to time"),
        ("def make():\n async def step(): pass\n return step", {}, "would do no work"),
        ("def other(): pass", {}, "no attribute 'make'"),
        ("def make(:", {}, "SyntaxError"),
        ("import not_installed", {}, "No module named 'not_installed'"),
        ("def make(batch=1): return print", {"items": "bacth"}, "did you mean 'batch'"),
        ("", {"environment": Environment(python=Path("/no/python"))}, "/no/python"),
    ],
)
def test_a_wrong_workload_is_named(case, text, settings, said):
    result = once(case(text, **settings))
    assert result.state == "failed" and said in result.reason


def test_a_hang_times_out_and_the_log_shows_where(case):
    result = once(case("import time\ndef make():\n    time.sleep(600)", timeout=3))
    assert (result.state, result.failure) == ("failed", "timed_out")
    assert "line 3 in make" in Path(result.artifacts["log"]).read_text()


def test_a_crash_in_a_later_launch_is_not_hidden_by_the_first(case):
    result = measure(case("def make():\n    open('once', 'x')\n    return int"), run="night")
    assert result.state == "failed" and "FileExistsError" in result.reason


def test_what_does_not_fit_the_window_is_missing(case):
    result = once(case(), deadline=now() - timedelta(seconds=1))
    assert (result.state, result.reason) == ("missing", "out of time")
    cut_short = once(case(params={"ms": 600_000}), deadline=now() + timedelta(seconds=0.5))
    assert cut_short.state == "missing"


def test_jobs_go_by_priority_and_one_failure_loses_no_other(case):
    jobs = [Job(case("1 / 0", name="low")), Job(case(name="high", priority=5))]
    assert [(each.case, each.state) for each in measure_all(jobs, run="n")] == [("high", "ok"), ("low", "failed")]


def test_a_token_stays_out_of_results_and_logs(case, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_sesame123")
    text = "import os\ndef make():\n    print(os.environ)\n    raise OSError(os.environ['HF_TOKEN'])"
    env = {"MY_API_KEY": "opensesame", "DATA": "s3://me:sesame99@bucket", "TOKENIZERS_PARALLELISM": "false"}
    result = once(case(text, env=env))
    log = Path(result.artifacts["log"]).read_text()
    assert "HF_TOKEN" in log and "sesame" not in log + result.model_dump_json()
    assert result.software.variables["TOKENIZERS_PARALLELISM"] == "false"


def test_a_flood_of_output_neither_blocks_nor_fills_the_disk(case):
    result = once(case("def make():\n    print('x' * 20_000_000, 'end')\n    return int"))
    log = Path(result.artifacts["log"]).read_text()
    assert result.state == "ok" and log.endswith("end\n") and len(log) < 300_000


def test_users_may_have_a_pipeline_of_their_own(case, tmp_path):
    for name in ("pipeline", "clock", "server"):
        (tmp_path / f"{name}.py").write_text("VALUE = 7")
    result = once(case("import pipeline, clock, server\ndef make(): return lambda: pipeline.VALUE + clock.VALUE"))
    assert result.launches[0].outputs == [14] * 3
    assert set(result.software.reads.files) == {"bench.py", "pipeline.py", "clock.py", "server.py"}


def test_a_library_that_is_slow_to_import_is_imported_once_for_all_launches(case, library):
    imports = library("import time; time.sleep(0.4)")
    assert measure(case("import heavy\ndef make(): return int"), run="n", launches=3).state == "ok"
    assert imports.read_text() == "+"


def test_launches_share_no_interpreter_where_a_new_one_is_cheap(case, library, monkeypatch):
    monkeypatch.setattr(servers, "SLOW_IMPORT", 60)
    imports = library("")
    assert measure(case("import heavy\ndef make(): return int"), run="n", launches=3).state == "ok"
    assert imports.read_text() == "+++"


def test_a_library_that_starts_a_thread_is_not_forked(case, library):
    library("import threading, time\nhelper = threading.Thread(target=time.sleep, args=[99])\nhelper.start()")
    result = once(case("import heavy\ndef make(): return heavy.helper.is_alive"))
    assert result.launches[0].outputs == [1] * 3


def test_libraries_before_one_that_starts_a_thread_are_still_imported_once(case, library, tmp_path):
    imports = library("import time\ntime.sleep(0.4)")
    threaded = "import threading, time\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()"
    (tmp_path / "site-packages/threaded.py").write_text(threaded)
    result = measure(case("import heavy, threaded\ndef make(): return lambda: 1"), run="run", launches=4)
    assert len(result.launches) == 4
    assert imports.read_text() == "++"  # by the server that found the thread, and by the one that took its place


def test_a_variable_set_before_an_import_is_seen_by_it(case, library):
    library("import os\nMODE = int(os.environ.get('MODE', 0))")
    result = once(case("import os\nos.environ['MODE'] = '5'\nimport heavy\ndef make(): return lambda: heavy.MODE"))
    assert result.launches[0].outputs == [5] * 3


def test_a_bench_lets_its_holder_drive_launches_and_survive_their_faults(case):
    with open_bench(case()) as bench:
        with pytest.raises(Fault, match="TypeError") as caught, bench.start({"ms": "x"}) as running:
            running.steps(1)
        assert caught.value.failure == "crashed"
        with bench.start({"ms": 2}) as running:
            assert len(running.steps(2)) == 2 and len(running.steps(5)) == 5
            assert running.params == {"ms": 2, "batch": 4} and running.peak_memory > 0
            assert running.finish().tuned == {"ms": 2}
        assert bench.outputs({}).launches[0].outputs == [1.5] * 3


COMPILING = """
    import os, sys, types, pathlib
    sys.modules["torch._dynamo.utils"] = types.SimpleNamespace(counters={"stats": {"unique_graphs": 1}})
    def make():
        folder = pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
        found = folder.exists()
        folder.mkdir(exist_ok=True)
        (folder / "kernel").touch()
        return lambda: found
"""


def test_a_compile_cache_is_kept_but_never_given_to_another_version(case, library, tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    for version in ("98.0", "99.0"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "METADATA").write_text(f"Name: torch\nVersion: {version}\n")
    installed = (tmp_path / "98.0").rename(tmp_path / "site-packages/torch-98.0.dist-info")
    cold, cached = measure(case(COMPILING), run="n", launches=2).launches
    assert cold.outputs[0] == 0 and "compile_time_cold" in cold.metrics and "compile_time_cached" not in cold.metrics
    assert cached.outputs[0] == 1 and "compile_time_cached" in cached.metrics
    [rerun] = measure_all([Job(case(COMPILING), cold=True)], run="n", launches=1)
    assert rerun.launches[0].outputs[0] == 0 and "compile_time_cold" in rerun.metrics
    installed.rename(tmp_path / "98.0")
    (tmp_path / "99.0").rename(tmp_path / "site-packages/torch-99.0.dist-info")
    [upgraded] = once(case(COMPILING)).launches
    assert upgraded.outputs[0] == 0 and "compile_time_cold" in upgraded.metrics


def test_only_the_frameworks_that_the_workload_reaches_are_preloaded(tmp_path):
    text = "def other():\n import paddle\ndef helper():\n import numpy\ndef make():\n helper()\n"
    (tmp_path / "bench.py").write_text(text + "if __name__ == '__main__':\n import torch; other()")
    assert Imports([tmp_path]).scan(tmp_path / "bench.py", "make").early == ["numpy"]


def test_secrets_in_params_and_references_reach_the_workload_and_nothing_else(case, monkeypatch):
    monkeypatch.setenv("PLAIN", "sesame-one")
    monkeypatch.setenv("OTHER", "sesame-two")
    text = """
        import os
        def make(api_key, data, literal):
            given = [api_key, data, os.environ["WHERE"]]
            print(*given)
            assert [each[-3:] for each in given] == ["ree", "one", "two"] and literal == "$" + "{PLAIN}"
            raise OSError(" ".join(given))
    """
    params = {"api_key": "sesame-three", "data": "s3://${PLAIN}", "literal": "$${PLAIN}"}
    result = once(case(text, params=params, env={"WHERE": "${OTHER}"}))
    assert result.reason == "OSError: *** s3://${PLAIN} ${OTHER}"
    assert "sesame" not in result.model_dump_json() + Path(result.artifacts["log"]).read_text()
    assert result.params == params | {"api_key": "***"}
    assert result.software.variables["WHERE"] == "${OTHER}"


@pytest.mark.parametrize("key", ["params", "env"])
def test_a_reference_to_an_unset_variable_is_named(case, key):
    result = once(case(**{key: {"ms": "${NOT_SET}"}}))
    assert result.state == "failed" and f"{key}.ms needs the variable NOT_SET" in result.reason


def test_editing_a_default_that_the_suite_sets_anyway_keeps_the_series(case):
    before, after = (once(case(f"def make(batch={default}): return int", params={"batch": 4})) for default in (4, 16))
    assert before.params == after.params == {"batch": 4}


def test_the_environments_programs_come_first_on_the_path(case):
    result = once(case("import os\ndef make(): raise OSError(os.environ['PATH'])", env={"PATH": "/usr/bin"}))
    assert result.reason == f"OSError: {Path(sys.executable).parent}:/usr/bin"
