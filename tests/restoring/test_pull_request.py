"""`compare` as the check of a pull request."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from pipeline.launchers.side import Side
from pipeline.measure import pull_request
from pipeline.measure.pull_request import Status, check_all, exit_status, judge
from pipeline.measure.pull_request_report import report
from pipeline.results import METRICS, Comparison, Launch, Metric, Result
from pipeline.suite import Case, Suite
from tests.snapshots.conftest import Project

EXAMPLES = Path(__file__).parents[2] / "examples/ci"


def sides(name="mine", **keys):
    case = Case(name=name, workload="bench.py:make", root=Path(), **keys)
    return Side(case), Side(case)


def comparison(verdict="same", ratio=1.0, step_of_b=0.1, items_of_b=1, **fields):
    def result(step, items):
        metrics = {"step_time": step, "throughput": items / step, "peak_memory": 2**30}
        return Result(case="mine", metrics=METRICS, launches=[Launch(metrics=metrics)])

    interval = {"ratio": ratio, "low": ratio - 0.01, "high": ratio + 0.01}
    return Comparison(verdict=verdict, a=result(0.1, 1), b=result(step_of_b, items_of_b), **interval, **fields)


def test_the_table_agrees_with_the_headline():
    text = report([judge(comparison(ratio=0.99, step_of_b=0.102), *sides())], ["revision=main"], [])
    assert "B's mean step is -1.0% against A's" in text
    assert "| mean step | 100 ms | 99 ms | -1.0% |" in text


def test_sides_with_other_items_are_shown_per_item():
    found = comparison("faster", 0.8, step_of_b=0.16, items_of_b=2)
    assert "| time per item | 100 ms | 80 ms | -20.0% |" in report([judge(found, *sides())], [], [])


def test_other_outputs_fail_unless_other_parameters_were_asked_for():
    a, b = sides()
    found = comparison(outputs="changed")
    assert judge(found, a, b).failures == ["its outputs differ from A's"]
    assert judge(found, a, Side(b.case, {"precision": "bf16"})).status is Status.PASSED


def with_accuracy(result, accuracy):
    [launch] = result.launches
    launches = [Launch(metrics=launch.metrics | {"accuracy": accuracy})]
    return result.but(metrics=result.metrics | {"accuracy": Metric(unit="points", better="higher")}, launches=launches)


def test_a_metric_that_the_branch_no_longer_reports_fails_it():
    found = comparison()
    assert judge(found.but(a=with_accuracy(found.a, 0.9)), *sides()).failures == ["it no longer reports accuracy"]
    assert judge(found.but(b=with_accuracy(found.b, 0.9)), *sides()).status is Status.PASSED


def test_a_limit_that_could_not_be_checked_is_no_pass():
    check = judge(comparison(), *sides(limits={"accuracy": {"min": 0.9}}))
    assert check.status is Status.UNDECIDED
    assert check.notes == ["B does not report accuracy, so its limit could not be checked."]


def test_cases_share_one_budget_and_the_worst_comes_first():
    needs = {"quick": (5, "same", 1.0), "hard|one": (40, "slower", 1.1), "bad": (5, "slower", 2.0)}
    spent = []

    def compare(a, b, budget, threshold):
        seconds, verdict, ratio = needs[b.case.name]
        spent.append(min(seconds, budget))
        return comparison(verdict if budget >= seconds else "undecided", ratio, gpu_seconds=spent[-1])

    pairs = [sides(name) for name in ("hard|one", "quick", "bad")]
    checks = check_all(Suite(cases=[]), pairs, compare, budget=90)
    assert spent == [30, 5, 5, 40]
    assert [check.case for check in checks] == ["bad", "hard|one", "quick"]
    assert "| hard\\|one | failed | +10.0% |" in report(checks, [], [])


def test_a_skipped_case_names_those_that_it_may_have_replaced(monkeypatch):
    old, new = (sides(name)[0].case for name in ("old", "new"))
    monkeypatch.setattr(pull_request, "_suite_at", lambda path, ref: Suite(cases=[old]))
    monkeypatch.setattr(pull_request, "_lacks_case", lambda side, suite: True)
    checks = check_all(Suite(cases=[new]), [(Side(new, revision="main"), Side(new))], compare=None, budget=1)
    assert "It has old, which" in report(checks, [], []) and "previous" in report(checks, [], [])


def test_a_muted_case_does_not_fail_the_others_and_nothing_compared_is_no_pass():
    passed, muted = judge(comparison(), *sides()), judge(comparison("slower", 2), *sides(), muted=True)
    found = comparison()
    skipped = judge(found.but(b=found.b.but(state="unsupported")), *sides())
    assert [exit_status(checks) for checks in ([passed, muted], [muted], [passed, skipped], [skipped])] == [0, 1, 0, 3]


@pytest.mark.long
def test_a_branch_fails_on_memory_limits_and_outputs_and_may_add_a_case(command, tmp_path, monkeypatch):
    bench = "import time\ndef make():\n    held = b'x' * {} * 2**20\n    return lambda: time.sleep(0.005) or len(held)"
    suite = '[cases.{}]\nworkload = "bench.py:make"\ngpus = 0\nmin_change = "50%"\nlimits.peak_memory.max = 1e8\n'
    project = Project(tmp_path / "project")
    project.root.mkdir()
    project.git("init", "--initial-branch=main")
    project.commit({"bench.py": bench.format(1), "nightbench.toml": suite.format("old")})
    project.write({"bench.py": bench.format(200), "nightbench.toml": suite.format("old") + suite.format("new")})
    monkeypatch.chdir(project.root)
    reply = command("compare", "-a", "revision=main", "--json")
    old, new = reply.json["cases"]
    assert (reply.status, old["verdict"], old["status"], new["status"]) == (1, "same", "failed", "skipped")
    memory, limit, outputs = old["failures"]
    assert "peak memory went from" in memory and "over the limit of 95.4 MiB" in limit and "outputs differ" in outputs


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_github_workflow_passes_its_linter():
    done = subprocess.run(["actionlint", EXAMPLES / "github-actions.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_gitlab_job_is_valid_yaml_and_shell():
    job = yaml.safe_load((EXAMPLES / "gitlab-ci.yml").read_text())["performance"]
    subprocess.run(["bash", "-n"], input="\n".join(job["script"]), text=True, check=True)
