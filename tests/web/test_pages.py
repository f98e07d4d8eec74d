"""The served pages, with no browser."""

import html
import json
import re

from fastapi import Depends, HTTPException
from fastapi.testclient import TestClient

from pipeline import page_names
from pipeline.demo import story
from pipeline.history import revising
from pipeline.page_names import Kind
from pipeline.stages import planning
from pipeline.store.pages import names
from pipeline.web import create_app


def text_of(page, **query):
    reply = TestClient(create_app()).get(page, params=query or None)
    assert reply.status_code == 200
    without_tags = re.sub(r"<script.*?</script>|<[^>]*>", " ", reply.text, flags=re.S)
    return html.unescape(" ".join(without_tags.split()))


def headline(page="/"):
    return re.search("<h1>(.*)</h1>", TestClient(create_app()).get(page).text)[1]


def test_the_overview_is_fine_only_when_last_night_was(nights, db):
    assert headline() == "No night has run yet"
    nights.run()
    assert headline() == "Last night is fine"
    db.execute("UPDATE run SET started_at = started_at - interval '2 days'")
    assert headline() == "1 case with no answer"
    nights.run()
    planning.plan(nights.suite, nights.suite.cases)  # and it never finishes
    assert headline() == "1 case with no answer"
    nights.run(0.2)
    assert headline() == "1 unresolved incident"


def test_a_trial_and_an_excluded_night_do_not_pass_for_last_night(nights):
    nights.steady()
    trial = page_names.run(nights.run(0.2, trial=True).run, "a")
    assert (headline(), headline(trial)) == ("Last night is fine", "1 regressed case")
    assert "Trial of" in text_of(trial) and "200 ms" not in text_of("/")

    bad = nights.run(0.2).run
    revising.exclude(bad, "sam", "a fan failed")
    assert headline() == "Last night is fine"
    assert "was excluded by sam" in text_of("/") and "regressed" not in text_of("/")
    assert "Excluded by sam: a fan failed" in text_of(page_names.run(bad))


def test_a_metric_other_than_speed_shows_its_two_values(nights):
    nights.steady(extra={"peak_memory": 2 * 2**30})
    [incident] = nights.run(extra={"peak_memory": 6 * 2**30}).incidents
    for page in ("/", page_names.case("a")):
        assert "6 GiB peak memory from 2 GiB to 6 GiB" in text_of(page)
    assert "from 2 GiB to 6 GiB against its history" in text_of(page_names.case("a"))
    assert "peak memory from 2 GiB to 6 GiB" in text_of(page_names.incident(incident.id))


def test_a_row_says_what_is_special_about_it(months):
    failed = text_of("/", search="data-loader")
    [last_measured] = months.column("SELECT max(time) FROM latest WHERE case_name = 'resnet.data-loader'")
    assert "Muted: the data set is being moved" in failed and f"on {last_measured:%Y-%m-%d}" in failed
    assert "/data/images does not exist" in failed and "`" not in failed
    assert "batch_size changed from 16 to 32" in text_of("/", search="ernie")


def test_a_marker_stands_on_the_night_of_the_change(months):
    page = TestClient(create_app()).get(page_names.case("bert-large.pretrain")).text
    [chart, *_] = re.findall(r'data-chart="history".*?json">(.*?)</script>', page, re.S)
    points = json.loads(chart)["lines"][0]["points"]
    run = months.column("SELECT run FROM runs ORDER BY started_at")[story.MASK_COPIED]
    assert points["worse_at"] == [points["time"][points["run"].index(run)]]


def test_the_demos_dates_agree(months):
    assert months.column("SELECT DISTINCT state FROM incidents ORDER BY 1") == ["accepted", "open", "recovered"]
    for contradiction in [
        "incidents WHERE NOT onset_at <= opened_at OR changed_at NOT BETWEEN opened_at AND opened_at + '10 days'",
        "runs WHERE finished_at NOT BETWEEN started_at AND started_at + '1 day'",
        "tunings JOIN runs USING (run) WHERE time NOT BETWEEN started_at AND started_at + '1 day'",
        "incidents WHERE coalesce(reproduce, '') = ''",
    ]:
        assert months.rows(f"SELECT * FROM {contradiction}") == []


def test_every_kind_of_page_is_served_even_after_a_lost_connection(months):
    client = TestClient(create_app())
    assert client.get("/").status_code == 200
    months.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'demo' AND pid <> pg_backend_pid()"
    )
    for kind in set(Kind) - {Kind.VERSUS}:
        assert {client.get(page_names.page(kind, name)).status_code for name in names(months, kind)[:9]} == {200}
    others = (page_names.case("nonesuch"), page_names.page(Kind.VERSUS, "x"), "app.py", "style.css")
    assert [client.get(path).status_code for path in others] == [404, 404, 404, 200]


def test_older_nights_and_their_steps_can_be_reached(months):
    runs = months.column("SELECT run FROM runs ORDER BY started_at")
    oldest = TestClient(create_app()).get(page_names.NIGHTS, params={"before": runs[2]}).text
    assert re.findall(r'href="(run-.*?)"', oldest) == [page_names.run(runs[1]), page_names.run(runs[0])]
    assert f"Every step of run {runs[2]}" in text_of(page_names.case("minicpm.moe[loop]"), run=runs[2])


def test_a_wrong_side_of_a_comparison_is_named(months):
    assert "'NVIDIA' fits more than one model" in text_of(page_names.COMPARE, by="hardware", a="NVIDIA", b="h100")
    assert "no run is called 'x'" in text_of(page_names.COMPARE, by="nonsense", a="x\0")
    assert "no measured commit is called 'zz'" in text_of(page_names.COMPARE, by="commit", a="zz")
    assert "No case has bogus on both sides" in text_of(page_names.COMPARE, metric="bogus")


def test_an_empty_store_has_every_fixed_page(db):
    assert "No night has run yet" in text_of(page_names.NIGHTS)
    assert "There are not yet two to compare" in text_of(page_names.COMPARE)


def test_a_guard_covers_every_route():
    def refuse():
        raise HTTPException(401)

    client = TestClient(create_app([Depends(refuse)]))
    assert {client.get(path).status_code for path in ("/", page_names.case("a"), "style.css")} == {401}


def test_a_report_overwrites_no_one_elses_files(db, nightbench, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert nightbench("report", "--out", ".").status == 2
    assert (tmp_path / "index.html").read_text() == "mine"
