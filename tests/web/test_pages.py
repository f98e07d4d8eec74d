import re
from datetime import timedelta

import pytest
from fastapi import Depends, HTTPException
from fastapi.testclient import TestClient

from pipeline.results import now
from pipeline.stages import planning
from pipeline.web import create_app, links
from pipeline.web.report import write_report
from tests.browser import browser, page  # noqa: F401

HOSTILE = "<img src=x onerror=console.error(1)></script>/../%{y}'"


def headline(client):
    return re.search("<h1>(.*)</h1>", client.get("/").text)[1]


def test_the_overview_is_fine_only_when_last_night_was(nights, db):
    client = TestClient(create_app())
    assert headline(client) == "No night has run yet"
    nights.run()
    assert headline(client) == "Last night is fine"
    db.execute("UPDATE run SET started_at = started_at - interval '2 days'")
    assert headline(client) == "1 case with no answer"
    nights.run()
    planning.plan(nights.suite, nights.suite.cases)  # and it never finishes
    assert headline(client) == "1 case with no answer"
    nights.run(0.2)
    assert headline(client) == "1 unresolved incident"


def test_served_pages_search_and_survive_a_lost_connection(months):
    client = TestClient(create_app())
    found = client.get("/", params={"search": "MOE", "state": "pass"}).text
    assert re.findall('<tr data-name="(.*) local"', found) == ["minicpm.moe[fused]", "minicpm.moe[loop]"]
    months.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'demo' AND pid <> pg_backend_pid()"
    )
    assert "Every step of run demo-03" in client.get(links.case("minicpm.moe[loop]"), params={"run": "demo-03"}).text
    assert [client.get(path).status_code for path in (links.case("nonesuch"), "pages.py", "style.css")] == [
        404,
        404,
        200,
    ]


def test_a_guard_covers_every_route():
    def refuse():
        raise HTTPException(401)

    client = TestClient(create_app([Depends(refuse)]))
    assert {client.get(path).status_code for path in ("/", links.case("a"), "style.css")} == {401}


def test_a_report_overwrites_no_one_elses_files(db, nightbench, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert nightbench("report", "--out", ".").status == 2
    assert (tmp_path / "index.html").read_text() == "mine"


@pytest.mark.long
@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (375, "dark")])
def test_every_kind_of_page_opens_from_disk(months, page, tmp_path, width, scheme):  # noqa: F811
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    page.goto(write_report(tmp_path / "a report").as_uri())
    assert page.inner_text("h1") == "2 unresolved incidents"
    page.fill("[name=search]", "gpt2")
    page.select_option("[name=state]", "regressed")
    assert page.locator(".cases tbody tr:visible a").all_inner_texts() == ["gpt2-xl.generate[vllm]"]

    for link, charts in [
        ("Incident 3", ["history", "kernels"]),
        ("Tuning of", ["trials"]),
        ("bert-base.train[eager]", ["history"] * 3 + ["samples"]),
        ("UTC", []),
        ("nightbench", []),
    ]:
        page.locator("a", has_text=link).first.click()
        page.wait_for_load_state()
        drawn = page.locator("[data-chart]:has(.main-svg .trace)")
        assert [chart.get_attribute("data-chart") for chart in drawn.all()] == charts
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.long
def test_names_stay_text_and_an_old_report_turns_stale(nights, page, tmp_path):  # noqa: F811
    nights.write(f'"{HOSTILE}"')
    nights.run(params={HOSTILE: HOSTILE})
    page.goto(write_report(tmp_path / "report").as_uri())
    assert page.inner_text("h1") == "Last night is fine"
    page.click(".cases a")
    page.wait_for_load_state()
    assert page.inner_text("h1") == HOSTILE

    page.clock.set_fixed_time(now() + timedelta(days=3))
    page.click(".brand")
    page.wait_for_load_state()
    assert page.inner_text("h1") == "These results are stale"
