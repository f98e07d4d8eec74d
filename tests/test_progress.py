import logging

import pytest

from pipeline.progress import track


@pytest.mark.parametrize(
    ("seconds_each", "lines"),
    [(0.2, []), (1, ["Work: 3 of 9, about 6 s left", "Work: 6 of 9, about 3 s left"])],
)
def test_only_long_work_says_how_much_is_left(monkeypatch, caplog, seconds_each, lines):
    clock = [0]
    monkeypatch.setattr("pipeline.progress.time.monotonic", lambda: clock[0])
    with caplog.at_level(logging.INFO):
        for _ in track("Work", range(9)):
            clock[0] += seconds_each
    assert caplog.messages == lines
