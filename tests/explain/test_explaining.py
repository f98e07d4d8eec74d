"""The explain stage, over a pretended machine whose speed follows from the software that it is given."""

import shlex

import pytest

from pipeline import snapshots
from pipeline.explain import cause_key, explaining, search
from pipeline.results import METRICS, OUTPUTS, Comparison, Hardware, Launch, Profile, ProfileRow, Result, Software
from pipeline.results.software import CaseDefinition, Reads, Stamp
from pipeline.suite import Case
from tests.snapshots.conftest import Project

DEFINITION = CaseDefinition(command=["docker", "run", "bench:1"])
OLD = Software(python="3.12.1", packages={f"p{n}": "1" for n in range(8)}, definition=DEFINITION)
NEW = OLD.but(
    packages=dict.fromkeys(OLD.packages, "2"),
    definition=CaseDefinition(command=["docker", "run", "bench:2"], items=2),
    variables={"NCCL_ALGO": "Tree"},
)


def result(software, step=1.0, memory=1e9, output=1.0, **fields):
    launches = [Launch(metrics={"step_time": step * w, "peak_memory": memory}, outputs=[output]) for w in (1, 1.001)]
    rows = [ProfileRow(kind="kernel", name="gemm", operator="aten::mm", calls=1, ms=step * 1e3)]
    profile = Profile(steps=1, step_ms=step * 1e3, busy_ms=step * 1e3, rows=rows)
    return Result(case="it's", software=software, metrics=METRICS, launches=launches, profile=profile, **fields)


@pytest.fixture
def explain(monkeypatch, tmp_path):
    def run(machine, good=None, bad=None, budget=100, control=None, **options):
        def compare(a, b, **_):
            timeout, a, b = b.case.timeout, machine(a.software), machine(b.software)
            if a.state != "ok" or b.state != "ok":
                return Comparison(
                    verdict="undecided", reason=a.reason or b.reason, gpu_seconds=timeout if b.failure else 1, a=a, b=b
                )
            ratio = b.value("step_time") / a.value("step_time")
            interval = {"ratio": ratio, "low": ratio * 0.99, "high": ratio * 1.01}
            return Comparison(verdict="slower" if ratio > 1 else "same", gpu_seconds=10, a=a, b=b, **interval)

        monkeypatch.setattr(search, "compare", compare)
        case = Case(name="it's", root=tmp_path / "project", workload="bench.py:train")
        return explaining.explain(case, good or machine(OLD), bad or machine(NEW), control, budget=budget, **options)

    return run


def slow_if(condition):
    return lambda software: result(software, step=1.5 if condition(software) else 1)


P5 = slow_if(lambda software: software.packages["p5"] == "2")


@pytest.mark.parametrize(
    ("machine", "clause"),
    [
        (P5, "p5 went from 1 to 2"),
        (
            slow_if(lambda software: "bench:2" in software.definition.command),
            "the case's `command` went from docker run bench:1 to docker run bench:2",
        ),
        (slow_if(lambda software: software.definition.items), "the case's `items` was set to 2"),
        (slow_if(lambda software: software.variables), "NCCL_ALGO was set to Tree"),
    ],
)
def test_the_one_change_is_named_with_where_the_time_went(explain, machine, clause):
    found = explain(machine)
    assert (found.conclusion, found.what_changed, found.culprit.checked) == ("software", clause, True)
    assert found.where_time_went == "aten::mm takes 500 ms more a step"
    assert found.gpu_seconds == 10 * (1 + len(found.probes))
    assert shlex.split(found.reproduce)[:3] == ["nightbench", "bisect", "it's"]


@pytest.mark.parametrize(("metric", "key"), [("peak_memory", "memory"), (OUTPUTS, "output")])
def test_more_memory_or_other_outputs_are_traced_too(explain, metric, key):
    found = explain(lambda software: result(software, **{key: int(software.packages["p2"])}), metric=metric)
    assert (found.culprit.name, found.culprit.checked, found.where_time_went) == ("p2", True, "")


def test_another_cases_culprit_is_checked_first_and_not_taken_on_trust(explain):
    culprit = explain(P5).culprit
    assert len(explain(P5, likely=culprit).probes) == 1
    assert explain(slow_if(lambda software: software.packages["p1"] == "2"), likely=culprit).culprit.name == "p1"


def test_packages_that_only_work_together_are_named_together(explain):
    def machine(software):
        apart = software.packages["p4"] != software.packages["p5"]
        return result(software, state="failed", reason="ImportError") if apart else P5(software)

    found = explain(machine)
    assert (found.culprit.checked, found.what_changed) == (False, "the cause is among p4 2, p5 2")


def test_a_search_that_runs_out_of_budget_names_no_culprit(explain):
    found = explain(P5, budget=20)
    assert (found.conclusion, found.culprit, found.gpu_seconds) == ("software", None, 20)
    assert "ran out of time" in found.reason


def test_the_machine_is_blamed_when_the_old_software_is_slow_too(explain):
    good, bad = (
        result(software, step, hardware=Hardware(model="H200", driver=driver))
        for software, step, driver in [(OLD, 1, "570"), (NEW, 1.5, "580")]
    )
    found = explain(slow_if(lambda _: True), good, bad)
    assert (found.conclusion, found.culprit) == ("machine", None)
    assert "the driver went from 570 to 580" in found.what_changed


def test_nothing_is_blamed_when_both_are_fast_again(explain):
    found = explain(slow_if(lambda _: False), bad=result(NEW, step=1.5))
    assert (found.conclusion, "did not show again" in found.reason) == ("undecided", True)


def test_old_software_that_cannot_be_rebuilt_is_said(explain):
    found = explain(lambda s: result(s, state="failed", reason="no p1==1"), result(OLD), result(NEW, step=1.5))
    assert found.conclusion == "undecided"
    assert "could not be rebuilt and run: no p1==1" in found.reason


def test_imported_history_is_not_taken_for_the_same_software(explain):
    assert explain(P5, good=result(Software())).conclusion == "undecided"


def test_cases_that_saw_one_change_share_a_key_whatever_their_own_files():
    other = {"definition": CaseDefinition(workload="other.py:train")}
    upgraded = OLD.but(packages=OLD.packages | {"p1": "2"})
    key = cause_key(result(OLD), result(upgraded))
    assert key == cause_key(result(OLD.but(**other)), result(upgraded.but(**other)))
    assert key not in (cause_key(result(OLD), result(NEW)), cause_key(result(OLD), result(OLD)))


def test_a_data_file_that_changed_between_the_nights_is_named(explain):
    def having_read(size):
        return OLD.but(reads=Reads(stamps={"data/rows.csv": Stamp(size=size, modified_ns=1)}))

    assert "not recorded" in explain(None, result(having_read(1)), result(having_read(1), 2)).what_changed
    found = explain(None, result(having_read(1)), result(having_read(2), 2))
    assert (found.conclusion, found.what_changed) == ("machine", "it is the data: data/rows.csv changed")


def test_the_machine_is_not_blamed_while_the_old_case_is_unknown(explain):
    found = explain(slow_if(lambda _: True), result(OLD.but(definition=None)), result(OLD, 1.5))
    assert (found.conclusion, "first release" in found.reason) == ("undecided", True)


def test_software_that_times_out_is_bisected(explain):
    def machine(software):
        if software.packages["p5"] == "1":
            return result(software)
        return result(software, state="failed", failure="timed_out", reason="timed out")

    found = explain(machine, budget=1800)  # three times the case's timeout, as by default
    assert (found.conclusion, found.culprit.name, found.culprit.checked) == ("software", "p5", True)
    assert {(probe.ratio, probe.reason) for probe in found.probes if probe.outcome == "bad"} == {(None, "it timed out")}


def paired(good, bad, ratio):
    return Comparison(verdict="slower", ratio=ratio, low=ratio * 0.99, high=ratio * 1.01, a=good, b=bad)


def test_a_nights_own_turns_are_the_control_however_slow_its_host_was(explain):
    good, bad = result(OLD), result(OLD.but(variables={"N": "1"}), step=3)
    found = explain(None, good, bad, control=paired(result(OLD, step=2.8), bad, 3 / 2.8))
    assert (found.conclusion, found.culprit.name, found.gpu_seconds) == ("software", "N", 0)


@pytest.mark.parametrize(("slow", "probes"), [("p7", 0), ("p2", 4)])
def test_the_search_starts_from_what_was_last_cleared_unless_the_loss_is_older(explain, slow, probes):
    machine = slow_if(lambda software: software.packages[slow] == "2")
    bad = machine(OLD.but(packages=NEW.packages))
    cleared = machine(OLD.but(packages=NEW.packages | {"p7": "1"}))
    found = explain(machine, bad=bad, control=paired(machine(OLD), bad, 1.5), cleared=cleared)
    assert (found.culprit.name, len(found.probes)) == (slow, probes)


def test_a_commit_is_named_with_its_author_files_and_link(explain, tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_CACHE", str(tmp_path / "cache"))
    project = Project(tmp_path / "project")
    project.root.mkdir()
    project.git("init")
    project.git("remote", "add", "origin", "https://gitlab.example.org/team/model.git")
    commits = [project.commit({"model.yaml": "0"})]
    good = OLD.but(files=snapshots.record(project.root))
    commits += [project.commit({"model.yaml": str(n)}, f"Change {n}") for n in range(1, 6)]
    machine = slow_if(lambda software: commits.index(software.files.commit) >= 3)
    found = explain(machine, machine(good), machine(OLD.but(files=snapshots.record(project.root))))
    assert found.what_changed == f'commit {commits[3][:10]} ("Change 3") by Test changed model.yaml'
    assert found.culprit.link == f"https://gitlab.example.org/team/model/-/commit/{commits[3]}"
    assert found.culprit.identity == f"commit:{commits[3]}"
    assert f"compare -a revision={commits[2]} -b revision={commits[3]}" in found.reproduce


def test_a_secret_does_not_reach_the_explanation(explain):
    secret = "hunter2-hunter2"

    def machine(software):
        if software.packages["p4"] != software.packages["p5"]:
            return result(software, state="failed", reason=f"no answer from https://host/wheel?token={secret}")
        return P5(software).but(params={"api_key": secret})

    found = explain(machine, bad=machine(NEW.but(variables={"MYSQL_PWD": secret})))
    assert any("token=***" in probe.reason for probe in found.probes)
    assert secret not in found.model_dump_json()


def test_a_longer_cold_compile_is_sought_in_empty_caches(monkeypatch, tmp_path):
    def launched(software, is_cold=True):
        seconds = 90 if software.packages["p5"] == "2" else 60
        launch = Launch(metrics={"step_time": 1} | ({"compile_time_cold": seconds} if is_cold else {}))
        return Result(case="c", software=software, metrics=METRICS, launches=[launch])

    def compare(a, b, **_):
        a, b = (launched(side.software, is_cold=bool(side.cache)) for side in (a, b))
        return Comparison(verdict="same", gpu_seconds=1, a=a, b=b)

    monkeypatch.setattr(search, "compare", compare)
    case = Case(name="c", root=tmp_path, workload="bench.py:train")
    warm = Comparison(verdict="same", a=launched(OLD, is_cold=False), b=launched(NEW))
    found = explaining.explain(case, launched(OLD), launched(NEW), warm, budget=100, metric="compile_time_cold")
    assert (found.culprit.name, found.culprit.checked) == ("p5", True)
