"""One `nightbench up` with its real scheduler, shared by these tests. The last one takes it down."""

import contextlib
import json
import stat
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import httpx
import psutil
import pytest
from playwright.sync_api import TimeoutError as NothingSent

from pipeline.errors import SetupError
from pipeline.scheduler import missing_pools
from pipeline.scheduler.placement import COMPARE, NIGHTLY, TUNE, WATCHDOG
from pipeline.suite import load_suite
from tests import story
from tests.browser import browser, page  # noqa: F401
from tests.scheduler.stack import Airflow, Run, alive, clean_environment, command, family, free_port, wait_for

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

ZONE = "Asia/Kathmandu"  # no whole number of hours from UTC


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("up")
    home = folder / "a home"
    due = (datetime.now(ZoneInfo(ZONE)) + timedelta(seconds=25)).replace(microsecond=0)
    schedule = f'schedule = "{due.minute} {due.hour} * * * {due.second}"\ntimezone = "{ZONE}"\n'
    story.write(folder, suite=schedule + story.SUITE + story.CRASHING_CASE)
    # Another Airflow's settings, which must be left alone.
    theirs = {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{folder}/theirs.db", "AIRFLOW_HOME": folder / "theirs"}
    environment = clean_environment(NIGHTBENCH_HOME=home, **theirs)

    def nightbench(*arguments):
        return command(*arguments, environment=environment, cwd=folder)

    try:
        started = nightbench("up", "--port", free_port(), "--json")
        assert started.returncode == 0, started.stderr
        said, server = json.loads(started.stdout), home / "postgres"
        password = json.loads(Path(said["password_file"]).read_text())[said["user"]]
        database = f"postgresql://nightbench:{(server / 'password').read_text()}@127.0.0.1"
        made = Airflow(said["airflow"], password, f"{database}:{(server / 'port').read_text()}/postgres", folder)
        made.home, made.due, made.nightbench = home, due, nightbench
        yield made
    finally:
        nightbench("down")


@pytest.fixture(scope="module")
def first_night(airflow):
    run = Run(airflow, wait_for(airflow.runs)[0])
    run.end()
    return run


def rewrite(airflow, slow):
    story.write(airflow.folder, slow, (airflow.folder / "nightbench.toml").read_text())


def test_the_schedule_fires_by_itself_in_the_suites_time_zone(airflow, first_night):
    [scheduled] = [run for run in airflow.runs() if run["run_type"] == "scheduled"]
    assert datetime.fromisoformat(scheduled["run_after"]) == airflow.due


def test_the_watchdog_is_hourly_and_runs(airflow, first_night):
    watchdog = airflow.api.get(f"dags/{WATCHDOG}")
    assert (watchdog["timetable_summary"], watchdog["is_paused"]) == ("0 * * * *", False)
    assert airflow.trigger(WATCHDOG).end() == "success"


def test_a_crash_is_a_failed_run_whose_other_cases_are_stored(first_night):
    assert first_night.end() == "failed"
    assert first_night.having("failed") == {"measure.broken", "verdict.broken", "watcher"}
    assert first_night.outcomes() == {("broken", "default"): "failed", ("mine", "default"): "learning"}
    assert first_night.tasks()["measure.broken"]["try_number"] == 1
    assert "the data set is gone" in first_night.log("verdict.broken")


def starts_a_run(request):
    return request.method == "POST" and request.url.endswith("/dagRuns")


def submit_form(page, airflow, screenshot):  # noqa: F811
    """Returns Airflow's answer. A click that its page drops sends nothing, and is made again as a person would."""
    for _ in range(3):
        page.goto(f"{airflow.url}/dags/{NIGHTLY}")
        page.get_by_test_id("trigger-dag-button").click()
        page.locator("#element_cases").fill("mi*")
        page.screenshot(path=screenshot)
        with contextlib.suppress(NothingSent):
            with page.expect_request(starts_a_run, timeout=30_000) as sent:
                page.get_by_test_id("trigger-dag-submit").click(timeout=30_000)
            return sent.value.response()
    pytest.fail("the form sent nothing")


def test_a_slow_down_turns_the_run_red_and_is_tuned_once(airflow, first_night, page, tmp_path):  # noqa: F811
    page.set_default_timeout(300_000)
    page.goto(f"{airflow.url}/dags/{NIGHTLY}")
    page.locator("input[name=username]").fill("admin")
    page.locator("input[name=password]").fill(airflow.password)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_test_id("trigger-dag-button").wait_for()

    def night_from_the_form(name, ends_as):
        answer = submit_form(page, airflow, tmp_path / "form.png")
        assert answer.ok, answer.text()
        run = Run(airflow, answer.json())
        assert run.end() == ends_as.lower()
        page.goto(f"{airflow.url}/dags/{NIGHTLY}/runs/{run.id}")
        page.get_by_test_id("header-card").get_by_text(ends_as, exact=True).wait_for()
        page.screenshot(path=tmp_path / f"{name}.png")
        return run

    steady = night_from_the_form("green", "Success")
    assert {"measure.broken", "verdict.broken", "confirm.local"} <= steady.having("skipped")
    assert airflow.runs(TUNE) == []

    rewrite(airflow, slow=True)
    slow = night_from_the_form("red", "Failed")
    assert slow.having("failed") == {"verdict.mine", "watcher"}
    assert slow.outcomes() == {("mine", "default"): "regressed"}
    [(incident, state, cause)] = airflow.rows("SELECT id, state, explanation ->> 'conclusion' FROM incident")
    assert (state, cause) == ("open", "software")
    [tuning] = [Run(airflow, listed) for listed in airflow.runs(TUNE)]
    assert tuning.end() == "success"
    assert airflow.rows("SELECT incident, document -> 'best' FROM tuning") == [(incident, {"workers": 4})]

    for link in (slow.link("plan"), slow.link("measure.mine"), slow.link("verdict.mine"), tuning.link("record")):
        assert httpx.get(airflow.url + link, trust_env=False).status_code == 401
        assert page.goto(airflow.url + link).status == 200
        assert "mine" in page.inner_text("body")
    page.goto(airflow.url)
    page.locator("a[href$='plugin/nightbench']").click()
    page.frame_locator("iframe").get_by_role("link", name="mine", exact=True).first.wait_for()
    page.screenshot(path=tmp_path / "dashboard.png")
    page.goto("about:blank")
    page.faults[:] = [fault for fault in page.faults if "status of 40" not in fault]  # as Airflow's UI finds its login

    after = airflow.trigger(cases=["mine"])
    assert after.end() == "failed"
    assert after.outcomes() == {("mine", "default"): "regressed", ("mine", "tuned"): "learning"}
    assert len(airflow.runs(TUNE)) == 1

    rewrite(airflow, slow=False)
    assert airflow.trigger(cases=["mine"]).end() == "success"
    assert airflow.rows("SELECT state FROM incident") == [("recovered",)]


def test_a_cleared_task_measures_again_and_both_attempts_are_kept(airflow, first_night):
    cleared = {"dag_run_id": first_night.id, "task_ids": ["measure.broken"], "include_downstream": True}
    bench = airflow.folder / "bench.py"
    bench.write_text(bench.read_text() + "\ndef crash():\n    return lambda: time.sleep(0.01)\n")
    airflow.api.send("POST", f"dags/{NIGHTLY}/clearTaskInstances", dry_run=False, only_failed=False, **cleared)
    assert first_night.end() == "success"
    assert first_night.outcomes()["broken", "default"] == "learning"
    attempts = "SELECT state FROM result WHERE case_name = 'broken' AND run = %(run)s ORDER BY started_at"
    assert airflow.rows(attempts, run=first_night.night) == [("failed",), ("ok",)]


@pytest.mark.parametrize(
    ("dag", "form", "task", "said"),
    [
        (NIGHTLY, {"tiral": True}, "plan", "did you mean 'trial'"),
        (NIGHTLY, {"cases": ["nine"]}, "plan", "did you mean 'mine'"),
        (TUNE, {"case": "mine", "budget": "soon"}, "request", "budget: 'soon' is not a duration"),
    ],
)
def test_a_wrong_parameter_fails_at_once_by_name(airflow, first_night, dag, form, task, said):
    run = airflow.trigger(dag, **form)
    assert run.end() == "failed"
    assert said in run.log(task).replace("\\", "")
    tries = {name: each["try_number"] for name, each in run.tasks().items() if name != "watcher"}
    assert (tries.pop(task), set(tries.values())) == (1, {0})


def test_a_value_of_the_wrong_type_starts_no_run(airflow):
    with pytest.raises(SetupError, match="param trial"):
        airflow.trigger(trial="yes")


def test_a_backfill_is_refused(airflow, first_night):
    week = {"from_date": "2026-01-01T00:00:00Z", "to_date": "2026-01-07T00:00:00Z"}
    with pytest.raises(SetupError, match=r"(?i)not allow"):
        airflow.api.send("POST", "backfills", dag_id=NIGHTLY, **week)
    assert "backfill" not in {run["run_type"] for run in airflow.runs()}


def test_a_comparison_is_red_when_b_is_slower_and_its_form_reaches_no_shell(airflow, first_night):
    words = f"environment=$(touch {airflow.folder}/ran)"
    slower = airflow.trigger(COMPARE, case="mine", a=["workers=4"], b=["workers=1"])
    wrong = airflow.trigger(COMPARE, case="mine", b=[words])
    assert (slower.end(), wrong.end()) == ("failed", "failed")
    assert "B is slower" in slower.log("compare.local")
    assert "/ran)' is unknown" in wrong.log("request").replace("\\", "")
    assert not (airflow.folder / "ran").exists()


def test_a_tuning_by_hand_is_recorded(airflow, first_night):
    before = airflow.rows("SELECT id FROM tuning")
    assert airflow.trigger(TUNE, case="mine", budget="20s").end() == "success"
    assert len(airflow.rows("SELECT id FROM tuning")) == len(before) + 1


def test_a_missing_pool_is_found(airflow, monkeypatch, tmp_path):
    story.write(tmp_path, suite="[executors.local]\n[executors.new]\n" + story.SUITE + 'executor = ["local", "new"]')
    monkeypatch.setenv("NIGHTBENCH_HOME", str(airflow.home))
    assert missing_pools(load_suite(tmp_path / "nightbench.toml")) == ["nightbench_new"]
    # And as on a company's Airflow, through its command.
    monkeypatch.setenv("NIGHTBENCH_HOME", str(tmp_path))
    monkeypatch.setenv("AIRFLOW_HOME", str(airflow.home / "airflow"))
    assert missing_pools(load_suite(tmp_path / "nightbench.toml")) == ["nightbench_new"]


def test_it_is_private_and_down_stops_all_of_it(airflow):
    ours = airflow.home / "airflow"
    processes = family(json.loads((ours / "up.json").read_text())["pid"])
    pids = {process.pid for process in processes}
    listening = [each for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN and each.pid in pids]
    assert [each.laddr.ip for each in listening] == ["127.0.0.1"] * 2  # Postgres and the API server
    for file in (ours / "airflow.cfg", ours / "password.json", *ours.glob("*.key")):
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert airflow.password not in (ours / "services.log").read_text()
    assert not list(airflow.folder.glob("theirs*"))

    again = airflow.nightbench("up")
    assert (again.returncode, airflow.url in again.stderr) == (2, True)
    assert airflow.nightbench("down").stdout == "Stopped.\n"
    wait_for(lambda: not alive(processes), 30)
    assert airflow.nightbench("down").stdout == "Nothing was running.\n"
