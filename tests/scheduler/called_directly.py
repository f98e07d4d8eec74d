"""Tasks called directly, with a dictionary for XCom. `test_dags` runs these in a process of their own."""

import math
from datetime import timedelta
from types import SimpleNamespace

import pytest

from pipeline.results import METRICS, Baseline, Launch, Result, Software, now
from pipeline.stages.documents import NightPlan, PlannedJob, Suspect
from pipeline.suite import load_suite
from tests import story


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Runs `work` as a GPU task on a host of its own, whose copy of the suite is in another folder."""
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    from pipeline.scheduler.stage import stage

    def run(name, work, text=story.SUITE + 'env = { HF_TOKEN = "hf_not_for_xcom" }'):
        (tmp_path / name).mkdir()
        story.write(tmp_path / name, suite=text)
        suite = load_suite(tmp_path / name / "nightbench.toml")
        ti = SimpleNamespace(
            xcom_push=lambda key, value: run.xcom.update({name if key == "document" else key: value}),
            xcom_pull=lambda task_id, key: run.xcom.get(task_id if key == "document" else key),
            try_number=1,
            max_tries=2,
        )
        context = {"ti": ti, "dag_run": SimpleNamespace(start_date=now()), "params": {}}
        return stage(name, lambda task: work(suite.cases[0], task), suite, on=suite.cases[0].executor).execute(context)

    run.xcom = {}
    return run


def plan(call, age, muted=()):
    jobs = [PlannedJob(case=name, executor="local") for name in ("mine", "broken")]
    night = NightPlan(run="night", started_at=now() - age, jobs=jobs, muted=muted)
    call("plan", lambda _, task: task.send(night))


def test_a_document_crosses_whole_but_its_case_comes_from_the_other_host(call, tmp_path):
    launches = [Launch(metrics={"throughput": math.inf})]
    result = Result(case="mine", reason="a\0b {{ x }}", metrics=METRICS, launches=launches)
    suspect = {"result": result, "good": None, "references": {}}
    call("control", lambda case, task: task.send([Suspect(case=case, **suspect)]))
    arrived = call("gpu", lambda _, task: task.receive("control", list[Suspect])[0])
    assert (arrived.result, arrived.case.root) == (result, tmp_path / "gpu")
    assert arrived.case.env["HF_TOKEN"] not in call.xcom["control"]


def test_a_cases_baselines_go_to_its_own_task_alone(call, monkeypatch):
    from pipeline.scheduler import tasks

    baselines = [Baseline(hardware="GPU", software=Software(packages={"torch": "1"}))]
    night = NightPlan(
        run="night", started_at=now(), jobs=[PlannedJob(case="mine", executor="local", baselines=baselines)]
    )
    call("plan", lambda _, task: tasks._send_plan(task, night, added=[]))
    assert "torch" not in call.xcom["plan"]

    def measure_all(jobs, **_):
        return [Result(case="mine", software=job.baselines[0].software) for job in jobs]

    monkeypatch.setattr("pipeline.executors.dispatch.measure_all", measure_all)
    call("measure", tasks.measure)
    assert "torch" in call.xcom["measure"]


def test_a_cases_task_measures_it_alone_but_knows_the_executors_other_jobs(call, monkeypatch):
    from pipeline.scheduler import tasks

    def measure_all(jobs, executors_jobs, **_):
        assert [job.case.name for job in jobs] == ["mine"]
        assert "broken" in [job.case.name for job in executors_jobs]
        return [Result(case="mine")]

    monkeypatch.setattr("pipeline.executors.dispatch.measure_all", measure_all)
    plan(call, age=timedelta(0))
    call("measure", tasks.measure, story.SUITE + story.CRASHING_CASE)
    assert "mine" in call.xcom["measure"]


def test_todays_software_is_not_filed_under_an_old_night(call):
    from pipeline.scheduler import stage, tasks

    plan(call, age=timedelta(hours=25))
    with pytest.raises(stage.FinalFailure, match="trigger a new run"):
        call("measure", tasks.measure)
    assert "measure" not in call.xcom


def test_a_muted_case_that_crashes_is_handed_on_and_stays_green(call):
    from pipeline.scheduler import tasks

    plan(
        call, age=timedelta(hours=12), muted=[("broken", "local")]
    )  # past the window, but a cleared task gets a new one
    call("measure", tasks.measure, story.CRASHING_CASE + 'mute = { until = 2999-01-01, why = "known" }')
    assert "the data set is gone" in call.xcom["measure"]


def test_a_case_that_airflow_has_not_parsed_yet_makes_the_run_red(call, monkeypatch):
    from pipeline.scheduler import stage, timekeeper

    given_up = []
    states = {"validate_final": "success", "measure.mine": "success", "verdict.mine": None}
    monkeypatch.setattr(stage.Stage, "states", lambda *_: states)
    monkeypatch.setattr("pipeline.stages.planning.give_up", lambda _, cases, why: given_up.extend(cases))
    plan(call, age=timedelta(0))
    with pytest.raises(stage.FinalFailure, match=r"^broken: Airflow had not yet read"):
        call("timekeeper", lambda _, task: timekeeper.watch(task))
    assert given_up == [("broken", "local")]


@pytest.mark.parametrize(
    ("text", "said"), [("[oops", "Expected ']'"), ('schedule = "nightly"' + story.SUITE, "not a cron expression")]
)
def test_a_wrong_suite_leaves_the_watchdog_to_say_so(call, tmp_path, text, said):
    from pipeline.scheduler.dags import build_dags

    story.write(tmp_path, suite=text)
    [(name, dag)] = build_dags(tmp_path / "nightbench.toml").items()
    assert (name, said in dag.description) == ("nightbench_watchdog", True)


@pytest.mark.parametrize("error", [OSError, RuntimeError])
def test_a_secret_reaches_neither_xcom_nor_a_tasks_log(call, caplog, error):
    def work(case, task):
        task.send(Result(case="mine", params={"api_key": "in-a-param"}, reason=case.env["HF_TOKEN"]))
        raise error(f"refused {case.env['HF_TOKEN']}")

    with pytest.raises(Exception, match="refused") as raised:
        call("gpu", work)
    shown = call.xcom["gpu"] + str(raised.value) + caplog.text
    assert "hf_not_for_xcom" not in shown and "in-a-param" not in shown
    assert raised.value.__suppress_context__ and raised.value.__cause__ is None
