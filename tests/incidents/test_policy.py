"""Rules that need no store."""

from datetime import timedelta

import pytest

from pipeline.incidents import notices, succession
from pipeline.results import now
from pipeline.store.host_notices import HostNight
from pipeline.store.successions import KnownCase

GONE = [
    KnownCase("train[batch=1]", "local", "bench.py:train", {"batch": 1}),
    KnownCase("train[batch=8]", "local", "bench.py:train", {"batch": 8}),
    KnownCase("serve", "local", "./serve.sh", {}),
]


@pytest.mark.parametrize(
    ("new", "follows"),
    [
        (KnownCase("train[batch=8,amp=true]", "local", "bench.py:train", {"batch": 8, "amp": True}), "train[batch=8]"),
        (KnownCase("pretrain[batch=8]", "local", "bench.py:train", {"batch": 8}), "train[batch=8]"),
        (KnownCase("serve", "cluster", "./serve-many.sh", {}), "serve"),
        (KnownCase("evaluate", "local", "bench.py:evaluate", {"batch": 8}), None),
    ],
)
def test_a_new_case_follows_the_most_alike_of_those_that_left(new, follows):
    found = succession.predecessor(new, GONE)
    assert (found and found.name) == follows


def test_a_case_that_came_back_under_its_first_name_is_not_its_own_ancestor():
    a, b = ("a", "local"), ("b", "local")
    assert list(succession.ancestors(a, {a: b, b: a})) == [b]


@pytest.mark.parametrize(("days", "first_nights"), [("SS.S..", ["0"]), ("S.....S", ["0", "6"]), ("...", [])])
def test_a_slow_host_gets_one_notice_for_each_spell(days, first_nights):
    start = now()
    nights = [
        HostNight("local", "GPU", str(day), start + timedelta(days=day), 2 if mark == "S" else None, cases=1)
        for day, mark in enumerate(days)
    ]
    assert [notice.run for notice in notices.spells([], nights)] == first_nights
