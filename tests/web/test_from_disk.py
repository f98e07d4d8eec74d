"""A report in a real browser. tests/scheduler/test_one_machine.py makes the same journeys inside Airflow."""

from datetime import timedelta

import pytest
from playwright.sync_api import expect

from pipeline import page_names
from pipeline.results import now
from pipeline.web.report import write_report
from tests.browser import browser, page  # noqa: F401
from tests.web import journeys

pytestmark = pytest.mark.long

HOSTILE = "<img src=x onerror=console.error(1)></script>/../%{y}'"


@pytest.fixture(scope="module")
def report(demo_url, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NIGHTBENCH_DATABASE_URL", demo_url)
        return write_report(tmp_path_factory.mktemp("a report")).parent


@pytest.fixture
def reader(report, months, page):  # noqa: F811
    def open_page(name):
        page.goto(f"{report.as_uri()}/{name}")
        return page.main_frame

    return journeys.Reader(open_page, months)


@pytest.mark.parametrize("journey", journeys.ALL, ids=lambda journey: journey.__name__)
def test_journey(reader, journey):
    journey(reader)


def test_a_report_only_reads_and_shows_the_command(reader):
    incident = reader.incident_of(journeys.SAMPLER)
    frame = reader.open(page_names.incident(incident))
    assert frame.locator("form").count() == 0
    assert frame.locator(".offers pre").all_inner_texts() == [
        f"nightbench incidents acknowledge {incident}",
        f"nightbench incidents accept {incident} --why REASON",
        "nightbench run '--case=gpt2-xl.generate[vllm]'",
        "nightbench tune 'gpt2-xl.generate[vllm]' --executor cluster",
    ]


def test_a_report_follows_the_systems_theme(reader, page):  # noqa: F811
    reader.open(page_names.NIGHTS)
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("html")).to_have_css("color-scheme", scheme)


def test_names_stay_text_and_an_old_report_turns_stale(nights, page, tmp_path):  # noqa: F811
    nights.write(f'"{HOSTILE}"', each=f'owner = "{HOSTILE}"')
    nights.run(params={HOSTILE: HOSTILE})
    page.goto(write_report(tmp_path / "report").as_uri())
    assert page.inner_text("h1") == "Last night is fine"
    journeys.follow(page.main_frame, page.locator(".cases a"))
    assert page.inner_text("h1") == page.inner_text(".owner") == HOSTILE

    page.clock.set_fixed_time(now() + timedelta(days=3))
    journeys.follow(page.main_frame, page.locator(".brand"))
    assert page.inner_text("h1") == "These results are stale"
