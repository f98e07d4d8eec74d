"""What the pages say, and in which order. None of this needs a store."""

from datetime import timedelta

import pytest

from pipeline import page_names
from pipeline.formatting import percent
from pipeline.results import now
from pipeline.store.pages.cases import CaseRow
from pipeline.web import commands, headline, wording
from pipeline.web.case_table import worst_first
from pipeline.web.filtering import Filter, facets_of_case


def row(name="a", state="pass", loss=None, **fields):
    return CaseRow(name, "local", "default", "NVIDIA H100", fields.pop("time", now()), state, loss, **fields)


@pytest.mark.parametrize(
    ("rows", "unresolved", "text"),
    [
        ([], 2, "2 unresolved incidents in imported history"),
        ([row(state="regressed")], 0, "1 regressed case"),
        ([row(state="regressed"), row(no_answer=True)], 1, "1 unresolved incident, and 1 case with no answer"),
        ([row(), row(state="failed", no_answer=True, muted="known")], 0, "Last night is fine, apart from 1 muted case"),
        ([row(state="unsupported")], 0, "Nothing was measured"),
        ([row(time=now() - timedelta(days=2))], 0, "The results are stale"),
    ],
)
def test_the_headline(rows, unresolved, text):
    assert headline.of_last_night(rows, unresolved, now()).text == text


def test_worst_first_goes_by_the_loss_and_not_by_the_name():
    in_order = [
        row("z", "regressed", 0.5),
        row("y", "regressed", 0.1),
        row("x", "failed", no_answer=True),
        row("w", "regressed", 0.9, muted="known"),
        row("v", "improved", -0.2),
        row("a", "pass", 0.001),
        row("b", "pass", 0.01),
    ]
    assert worst_first(in_order[::-1]) == in_order


@pytest.mark.parametrize(
    ("search", "found"), [("bert ", True), ("EAGER bert", True), ("h100 vision", True), ("cal", False)]
)
def test_search_takes_each_word_by_itself(search, found):
    assert Filter(search, {}).keeps(facets_of_case(row("bert.train[eager]", tags=["vision"]))) is found


def test_a_tiny_change_has_no_sign():
    assert (percent(-0.0001), wording.loss(-0.0001)) == ("+0.0%", "no change")
    assert (wording.loss(0.224), wording.loss(-0.1, "peak_memory")) == ("22.4% slower", "10.0% better")


def test_backticks_become_code_and_all_else_stays_text():
    assert wording.prose("<b> `a<b`") == "&lt;b&gt; <code>a&lt;b</code>"


def test_a_name_in_a_command_reaches_neither_the_shell_nor_sql():
    assert commands.in_sql("f", "it's") == "nightbench sql \"SELECT * FROM f('it''s')\""
    assert commands.in_sql("f", "$(x)") == """nightbench sql 'SELECT * FROM f('"'"'$(x)'"'"')'"""


def test_a_link_keeps_the_path_under_which_airflow_is_served():
    assert page_names.address("https://x.example/air/", "nights.html") == (
        "https://x.example/air/plugin/nightbench/air/nightbench/nights.html"
    )
