"""What a person does with the pages of `team`'s store. Each journey is made from disk, and inside Airflow."""

from collections.abc import Callable
from dataclasses import dataclass

from playwright.sync_api import Frame, expect

from pipeline import page_names
from pipeline.demo.story import A100, H100, L40S
from pipeline.formatting import quantity
from pipeline.store import Database
from tests.web import team

SAMPLER = "gpt2-xl.generate[vllm]"  # it runs on three models, and is slower on the H100 alone
PHONE = {"width": 390, "height": 800}


@dataclass
class Reader:
    open: Callable[[str], Frame]  # given a page's name
    db: Database

    def one(self, query, **values):
        [value] = self.db.column(query, **values)
        return value

    def incident_of(self, case):
        return self.one("SELECT incident FROM incidents WHERE unresolved AND %(case)s = ANY(cases)", case=case)


def follow(frame, link):
    with frame.expect_navigation():
        link.click()


def shown_cases(frame):
    return frame.locator(".cases tbody tr:visible .name > a")


def legend(chart):
    chart.locator(".legendtext").first.wait_for()
    return chart.locator(".legendtext").all_text_contents()


def copied_by(frame, button):
    """Click, and then paste as a person would."""
    button.click()
    frame.evaluate("document.body.append(Object.assign(document.createElement('textarea'), {id: 'pasted'}))")
    frame.locator("#pasted").press("ControlOrMeta+v")
    text = frame.locator("#pasted").input_value()
    frame.evaluate("document.querySelector('#pasted').remove()")
    return text


def the_worst_comes_first_and_filters_survive_back(reader):
    frame = reader.open(page_names.OVERVIEW)
    expect(shown_cases(frame).first).to_have_text(team.WORST)
    for words, found in [("gpt2 ", 4), ("bert eager", 4), ("BERT l40s eager", 2), ("sweep 489", 1), ("cal", 0)]:
        frame.fill("[name=search]", words)
        expect(shown_cases(frame)).to_have_count(found)
    expect(frame.locator("#no-match")).to_be_visible()

    frame.fill("[name=search]", "")
    frame.select_option("[name=owner]", "serving")
    frame.select_option("[name=tag]", "llm")
    frame.select_option("[name=hardware]", H100)
    serving = [SAMPLER, "gpt2-medium.generate"]
    expect(shown_cases(frame)).to_have_text(serving)
    expect(frame.locator("#filtered section:first-child li:visible")).to_have_count(1)
    follow(frame, shown_cases(frame).first)
    with frame.expect_navigation():
        frame.evaluate("history.back()")
    expect(shown_cases(frame)).to_have_text(serving)
    expect(frame.locator("[name=owner]")).to_have_value("serving")


def a_loss_names_its_card_and_has_one_number(reader):
    on_h100 = "case_name = %(case)s AND hardware = %(hardware)s"
    [night] = reader.db.rows(f"SELECT * FROM last_night WHERE {on_h100}", case=SAMPLER, hardware=H100)
    loss, value = f"{night['loss']:.1%} slower", quantity(night["throughput"], "items/s")

    frame = reader.open(f"{page_names.OVERVIEW}?search=gpt2-xl")
    row = frame.locator(".cases tbody tr:visible").first
    for part in (H100, "cluster", "regressed", loss, value):
        expect(row).to_contain_text(part)

    follow(frame, frame.get_by_role("link", name=f"Incident {reader.incident_of(SAMPLER)}", exact=True))
    for place in ("h1", "section.series", "#affected tbody tr >> nth=0"):
        expect(frame.locator(place)).to_contain_text(H100)
        expect(frame.locator(place)).to_contain_text(loss)
    assert A100 not in frame.inner_text("main") and L40S not in frame.inner_text("main")

    follow(frame, frame.locator("#affected a").first)
    sections = frame.locator("section.series")
    expect(sections.first).to_contain_text(loss)
    expect(sections.first).to_contain_text(value)
    for kind in ("history", "ratio"):
        names = [legend(chart)[0] for chart in sections.locator(f"[data-chart={kind}]").all()]
        assert names == [f"{H100} on cluster", f"{L40S} on workstation", f"{A100} on cluster"]


def a_point_leads_to_its_night_and_commit(reader):
    frame = reader.open(page_names.case(SAMPLER))
    [night] = reader.db.rows("SELECT * FROM commits ORDER BY time DESC LIMIT 1")
    point = frame.locator("[data-chart=ratio]").first.locator(".point").last
    point.hover(force=True)
    expect(frame.locator(".hovertext")).to_contain_text(f"commit {night['commit'][:7]}")
    with frame.expect_navigation():
        point.click(force=True)
    expect(frame.locator(".facts")).to_contain_text(night["run"])
    expect(frame.locator(".facts")).to_contain_text(night["subject"])
    assert frame.locator("[data-outside]").get_attribute("href").endswith(f"/commit/{night['commit']}")
    expect(shown_cases(frame)).to_have_text([SAMPLER, SAMPLER])

    follow(frame, frame.locator("[rel=prev]"))
    expect(frame.locator(".facts")).not_to_contain_text(night["run"])
    expect(shown_cases(frame)).to_have_text([SAMPLER, SAMPLER])
    follow(frame, frame.locator("[rel=next]"))
    expect(frame.locator(".facts")).to_contain_text(night["run"])
    follow(frame, frame.get_by_role("link", name="Nights"))
    expect(frame.locator("tbody tr").first).to_contain_text(night["commit"][:7])
    expect(frame.locator("tbody [data-state=excluded]")).to_have_count(1)


def nights_commits_and_cards_are_compared_as_in_sql(reader):
    for kind in ("Nights", "Commits", "Hardware"):
        frame = reader.open(page_names.COMPARE)
        follow(frame, frame.locator("#suggestions li", has_text=kind).first.locator("a"))
        query = frame.inner_text(".copyable pre").removeprefix("nightbench sql ").strip('"')
        [worst, *_] = reader.db.rows(f"{query} ORDER BY speedup")
        expect(frame.locator("#overall")).to_contain_text(f"{worst['overall']:.3f}")
        row = frame.locator("#shared tbody tr").first
        for side in "ab":
            expect(row).to_contain_text(quantity(worst[f"value_{side}"], "items/s"))
            expect(row).to_contain_text(f"{worst[f'time_{side}']:%Y-%m-%d}")
        expect(row).to_contain_text(f"{worst['speedup']:.3f}")

    follow(frame, frame.get_by_role("link", name=f"A/B of {SAMPLER}"))
    expect(frame.locator("h1")).to_have_text(
        f"B is {reader.one('SELECT ratio - 1 FROM comparisons'):.1%} slower than A"
    )


def an_executor_shows_its_host_and_notices(reader):
    frame = reader.open(page_names.OVERVIEW)
    follow(frame, frame.locator(".headline").get_by_role("link", name="workstation"))
    assert legend(frame.locator("[data-chart=history]"))[0] == f"host of {L40S}"
    notices = reader.db.column("SELECT summary FROM host_notices WHERE executor = 'workstation' ORDER BY time DESC")
    assert len(notices) == 2
    expect(frame.locator("main > .rows li")).to_contain_text(notices)


def the_winner_and_the_reproduce_command_are_copied(reader):
    incident = reader.incident_of("bert-base.train[compiled]")
    frame = reader.open(page_names.incident(incident))
    command = reader.one("SELECT reproduce FROM incidents WHERE incident = %(id)s", id=incident)
    assert copied_by(frame, frame.get_by_label("Copy the command: Reproduce")) == command
    follow(frame, frame.get_by_role("link", name="Tuning of"))
    winner = copied_by(frame, frame.get_by_label("Copy the winner"))
    assert set(winner.splitlines()) == {'precision = "bf16"', "fused_attention = true", "cuda_graph = true"}


def a_phone_shows_every_number(reader):
    run = reader.one("SELECT run FROM runs ORDER BY started_at DESC LIMIT 1")
    pages = [page_names.OVERVIEW, page_names.NIGHTS, page_names.COMPARE, page_names.run(run), page_names.case(SAMPLER)]
    pages += [page_names.incident(reader.incident_of(SAMPLER)), page_names.executor("workstation")]
    for name in [*pages, page_names.tuning("demo"), page_names.comparison("demo")]:
        frame = reader.open(name)
        frame.page.set_viewport_size(PHONE)
        frame.wait_for_function(
            """() => document.documentElement.scrollWidth <= innerWidth
                && [...document.querySelectorAll("td")].every((td) => td.getBoundingClientRect().right <= innerWidth)"""
        )


ALL = [
    the_worst_comes_first_and_filters_survive_back,
    a_loss_names_its_card_and_has_one_number,
    a_point_leads_to_its_night_and_commit,
    nights_commits_and_cards_are_compared_as_in_sql,
    an_executor_shows_its_host_and_notices,
    the_winner_and_the_reproduce_command_are_copied,
    a_phone_shows_every_number,
]
