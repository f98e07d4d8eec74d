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
from playwright.sync_api import expect

from pipeline import page_names
from pipeline.errors import SetupError
from pipeline.scheduler import missing_pools
from pipeline.scheduler.placement import COMPARE, NIGHTLY, TUNE, WATCHDOG
from pipeline.store import connect
from pipeline.suite import load_suite
from pipeline.web.actions import OWN_PAGE_HEADER
from tests import story
from tests.browser import browser, page, watched_page  # noqa: F401
from tests.scheduler.stack import Airflow, Run, alive, clean_environment, command, family, free_port, wait_for
from tests.web import journeys, team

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
        passwords = json.loads(Path(said["password_file"]).read_text())
        password = passwords[said["user"]]
        database = f"postgresql://nightbench:{(server / 'password').read_text()}@127.0.0.1"
        made = Airflow(said["airflow"], password, f"{database}:{(server / 'port').read_text()}/postgres", folder)
        made.home, made.due, made.nightbench, made.passwords = home, due, nightbench, passwords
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
        page.locator("#element_cases").click()
        page.get_by_role("option", name="mine").click()
        page.screenshot(path=screenshot)
        with contextlib.suppress(NothingSent):
            with page.expect_request(starts_a_run, timeout=30_000) as sent:
                page.get_by_test_id("trigger-dag-submit").click(timeout=30_000)
            return sent.value.response()
    pytest.fail("the form sent nothing")


def log_in(page, airflow, link, user="admin"):  # noqa: F811
    """Follow a link while logged out. Airflow's UI finds that out by requests that fail."""
    page.set_default_timeout(120_000)
    expect.set_options(timeout=60_000)
    page.goto(airflow.url + link)
    page.locator("input[name=username]").fill(user)
    page.locator("input[name=password]").fill(airflow.passwords[user])
    page.get_by_role("button", name="Sign in").click()
    page.locator("a[href$='plugin/nightbench']").wait_for()
    page.faults[:] = [fault for fault in page.faults if "status of 40" not in fault]


def framed(page):  # noqa: F811
    """The page of ours that Airflow shows beside its side bar."""
    page.frame_locator("iframe").locator(".brand").wait_for()
    frame = page.locator("iframe").element_handle().content_frame()
    frame.wait_for_load_state()
    return frame


def follow_link(page, airflow, link):  # noqa: F811
    page.goto(airflow.url + link)
    return framed(page)


def start_from_the_page(airflow, frame, button, dag):
    frame.get_by_role("button", name=button).click()
    expect(frame.locator("output", has_text="Started")).to_be_visible()
    listed = airflow.runs(dag)[-1]
    assert listed["triggering_user_name"] == "admin"
    return Run(airflow, listed)


def test_a_slow_down_turns_the_run_red_and_is_tuned_once(airflow, first_night, page, tmp_path):  # noqa: F811
    log_in(page, airflow, first_night.link("verdict.broken"))
    assert journeys.shown_cases(framed(page)).all_inner_texts() == ["broken"]
    assert "the data set is gone" in framed(page).inner_text(".cases")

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

    assert "Winner" in follow_link(page, airflow, tuning.link("record")).inner_text("main")
    assert follow_link(page, airflow, steady.link("verdict.mine")).inner_text("h1") == "This night is fine"
    frame = follow_link(page, airflow, slow.link("verdict.mine"))
    assert frame.inner_text("h1") == "1 regressed case"
    journeys.follow(frame, frame.get_by_role("link", name=f"Incident {incident}"))
    after = start_from_the_page(airflow, frame, "Rerun", NIGHTLY)
    assert airflow.api.get(after.path)["conf"] == {"cases": ["mine"]}
    page.goto("about:blank")

    assert after.end() == "failed"
    assert after.outcomes() == {("mine", "default"): "regressed", ("mine", "tuned"): "learning"}
    assert len(airflow.runs(TUNE)) == 1

    rewrite(airflow, slow=False)
    assert airflow.trigger(cases=["mi*"]).end() == "success"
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
        (NIGHTLY, {"cases": ["nine*"]}, "plan", "did you mean 'mine'"),
    ],
)
def test_a_wrong_parameter_that_no_form_can_see_fails_at_once_by_name(airflow, first_night, dag, form, task, said):
    run = airflow.trigger(dag, **form)
    assert run.end() == "failed"
    assert said in run.log(task).replace("\\", "")
    assert run.link(task) is None
    tries = {name: each["try_number"] for name, each in run.tasks().items() if name != "watcher"}
    assert (tries.pop(task), set(tries.values())) == (1, {0})


@pytest.mark.parametrize(
    ("dag", "form", "said"),
    [
        (NIGHTLY, {"trial": "yes"}, "param trial"),
        (NIGHTLY, {"cases": ["nine"]}, "'nine' is not one of ['broken', 'mine']"),
        (NIGHTLY, {"tags": ["fast"]}, "'fast' is not one of"),
        (TUNE, {"case": "nine"}, "'nine' is not one of"),
        (TUNE, {"case": "mine", "budget": "soon"}, "'a duration such as 90s, 10m or 1h30m' was expected"),
        (COMPARE, {"case": "mine", "b": ["workers"]}, "PARAM=VALUE' was expected"),
        (COMPARE, {"case": "mine", "b": ["environment = nonesuch"]}, "one of the environments"),
    ],
)
def test_a_wrong_value_starts_no_run(airflow, dag, form, said):
    with pytest.raises(SetupError) as refusal:
        airflow.trigger(dag, **form)
    assert said in str(refusal.value) and "pattern" not in str(refusal.value)


def test_every_service_is_healthy(airflow, first_night):
    assert {service["status"] for service in airflow.api.get("monitor/health").values()} == {"healthy"}


def test_a_backfill_is_refused(airflow, first_night):
    week = {"from_date": "2026-01-01T00:00:00Z", "to_date": "2026-01-07T00:00:00Z"}
    with pytest.raises(SetupError, match=r"(?i)not allow"):
        airflow.api.send("POST", "backfills", dag_id=NIGHTLY, **week)
    assert "backfill" not in {run["run_type"] for run in airflow.runs()}


@pytest.fixture(scope="module")
def admin(airflow, browser):  # noqa: F811
    """A browser that stays logged in, as Airflow's UI takes seconds to start."""
    with watched_page(browser) as its_page:
        log_in(its_page, airflow, "/nightbench/nights.html")  # a link of the first release, which has no frame
        assert framed(its_page).inner_text("h1") == "Nights"
        yield its_page


def test_a_comparison_is_red_when_b_is_slower_and_its_form_reaches_no_shell(airflow, first_night, admin):
    slower = airflow.trigger(COMPARE, case="mine", a=["workers = 4"], b=["workers=1"])
    wrong = airflow.trigger(COMPARE, case="mine", b=[f"$(touch<{airflow.folder}/bench.py>{airflow.folder}/ran)=1"])
    assert (slower.end(), wrong.end()) == ("failed", "failed")
    assert "B is slower" in slower.log("compare.local")
    assert "$(touch" in wrong.log("request") and wrong.link("request") is None
    assert not (airflow.folder / "ran").exists()

    [(loss, who)] = airflow.rows("SELECT ratio - 1, started_by FROM comparisons")
    assert who == "admin"
    assert slower.link("request") == slower.link("compare.local") == slower.link("record")
    assert follow_link(admin, airflow, slower.link("record")).inner_text("h1") == f"B is {loss:.1%} slower than A"


def test_a_tuning_from_the_page_is_recorded(airflow, first_night, admin):
    before = airflow.rows("SELECT id FROM tuning")
    frame = framed(admin)
    frame.goto(f"{airflow.url}{page_names.MOUNT}/{page_names.case('mine')}")
    assert start_from_the_page(airflow, frame, "Tune", TUNE).end() == "success"
    assert len(airflow.rows("SELECT id FROM tuning")) == len(before) + 1


@pytest.fixture(scope="module")
def team_store(airflow, first_night):
    """From here on, the store is that of a large team."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NIGHTBENCH_DATABASE_URL", airflow.database)
        patch.setenv("NIGHTBENCH_HOME", str(airflow.folder / "filling"))
        team.fill()
    with connect(airflow.database) as db:
        yield db


@pytest.fixture
def reader(airflow, admin, team_store):
    admin.set_viewport_size({"width": 1200, "height": 900})
    frame = framed(admin)

    def open_page(name):
        frame.goto(f"{airflow.url}{page_names.MOUNT}/{name}")
        return frame

    return journeys.Reader(open_page, team_store)


@pytest.mark.parametrize("journey", journeys.ALL, ids=lambda journey: journey.__name__)
def test_journey(reader, journey):
    journey(reader)


def test_the_compare_form_takes_any_two_sides(reader):
    frame = reader.open(page_names.COMPARE)
    journeys.follow(frame, frame.locator(".tabs").get_by_text("Hardware"))
    frame.select_option("[name=a]", "NVIDIA L40S")
    frame.select_option("[name=b]", "NVIDIA A100")
    journeys.follow(frame, frame.get_by_role("button", name="Compare"))
    overall = reader.one("SELECT max(overall) FROM compare_hardware('L40S', 'A100')")
    expect(frame.locator("#overall")).to_contain_text(f"{overall:.3f}")


def test_the_pages_follow_airflows_theme(reader, admin):
    frame = reader.open(page_names.NIGHTS)
    for theme in ("dark", "light"):
        admin.get_by_role("button", name="User", exact=True).click()
        admin.get_by_role("menuitem", name="Appearance").click()
        admin.get_by_role("menuitemradio", name=theme).click()
        expect(frame.locator("html")).to_have_css("color-scheme", theme)


def test_a_viewer_sees_commands_and_may_not_act(airflow, reader, page):  # noqa: F811
    incident = reader.incident_of(journeys.SAMPLER)
    log_in(page, airflow, page_names.in_frame("", page_names.incident(incident)), user="viewer")
    assert (framed(page).locator(".offers pre").count(), framed(page).locator("form").count()) == (4, 0)
    accept, body = f"{airflow.url}{page_names.MOUNT}/actions/accept", {"incident": incident, "why": "x"}
    own_page = {OWN_PAGE_HEADER: "yes"}
    assert page.request.post(accept, data=body, headers=own_page).status == 403
    assert httpx.post(accept, json=body, headers=own_page, trust_env=False).status_code == 401
    assert reader.open(page_names.NIGHTS).page.request.post(accept, data=body).status == 403  # the admin's cookie alone
    assert reader.one("SELECT state FROM incidents WHERE incident = %(id)s", id=incident) == "open"


def test_a_person_acknowledges_accepts_and_excludes(airflow, reader):
    def act(frame, action, why):
        form = frame.locator(f"[data-action={action}]")
        form.locator("input").fill(why)
        journeys.follow(frame, form.locator("button"))

    frame = reader.open(page_names.incident(reader.incident_of(journeys.SAMPLER)))
    act(frame, "acknowledge", "looking")
    expect(frame.locator(".facts")).to_contain_text("Acknowledged by admin")
    act(frame, "accept", "top-p is <b>worth</b> it")
    expect(frame.locator(".facts")).to_contain_text("Accepted by admin")
    expect(frame.locator(".facts")).to_contain_text("top-p is <b>worth</b> it")

    frame = reader.open(page_names.run(reader.one("SELECT run FROM runs ORDER BY started_at DESC LIMIT 1")))
    act(frame, "exclude", "a wrong driver")
    expect(frame.locator(".headline")).to_contain_text("Excluded by admin: a wrong driver")
    assert reader.one("SELECT count(*) FROM last_night WHERE state = 'regressed' AND owner = 'sweeps'") == 0

    audited = airflow.api.get("eventLogs", event_pattern="nightbench_", order_by="when")["event_logs"]
    actions = [(entry["event"].removeprefix("nightbench_"), entry["owner"]) for entry in audited]
    assert actions == [("acknowledge", "admin"), ("accept", "admin"), ("exclude", "admin")]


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
    assert not any(password in (ours / "services.log").read_text() for password in airflow.passwords.values())
    assert not list(airflow.folder.glob("theirs*"))

    again = airflow.nightbench("up")
    assert (again.returncode, airflow.url in again.stderr) == (2, True)
    assert airflow.nightbench("down").stdout == "Stopped.\n"
    wait_for(lambda: not alive(processes), 30)
    assert airflow.nightbench("down").stdout == "Nothing was running.\n"
