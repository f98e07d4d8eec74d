"""What a night that was cut short leaves behind, and what the next one makes of it."""

import pytest

from pipeline.doctor import examine
from pipeline.errors import SetupError
from pipeline.explain import Explanation
from pipeline.stages import validation
from pipeline.stages.documents import NightOptions
from pipeline.stages.night import run_night
from pipeline.stages.waiting import WaitingFolder

CAUSE = Explanation(conclusion="software", reason="An A/B shows it.", what_changed="torch went from 1 to 2")


@pytest.fixture
def night(nights, monkeypatch):
    """Runs every stage, with made-up work in place of the GPU's."""

    def run(step, explain=lambda *_, **__: CAUSE):
        def measure_all(jobs, run, purpose="measure", launches=4, **_):
            return [nights.result(run, job.case.name, step, launches, purpose=purpose) for job in jobs]

        monkeypatch.setattr("pipeline.executors.dispatch.measure_all", measure_all)
        monkeypatch.setattr("pipeline.explain.explaining.explain", explain)
        return run_night(nights.suite, nights.suite.cases, NightOptions())

    return run


def test_a_damaged_file_is_set_aside_and_named(night, nights, db, home, caplog):
    waiting = WaitingFolder.create("cut-short", nights.suite)
    waiting.save_result(nights.result("cut-short", "a", 0.1))
    for name, content in {"empty.json": b"", "zeros.json": bytes(99), "half.json": b'{"case": "\xff'}.items():
        (waiting.path / name).write_bytes(content)

    def named_by_doctor():
        return [check.found for check in examine(nights.path) if check.subject == "results"]

    assert len(named_by_doctor()) == 3
    assert night(0.1).status == 0
    assert db.column("SELECT count(*) FROM result") == [2]
    assert "empty.json cannot be read" in caplog.text
    assert str(home / "damaged/cut-short/empty.json") in named_by_doctor()[0]


def test_a_cause_that_was_found_while_the_database_was_away_is_kept(night, db, monkeypatch):
    def away(*_):
        raise SetupError("the database cannot be used")

    night(0.1)
    with monkeypatch.context() as patch, pytest.raises(SetupError):
        patch.setattr(validation, "conclude", away)
        night(0.2)
    [incident] = night(0.2, explain=lambda *_, **__: pytest.fail("it was explained already")).incidents
    assert CAUSE.what_changed in incident.summary
    assert CAUSE.what_changed in db.column("SELECT body FROM message")[0]


def test_an_incident_whose_explain_stage_was_killed_gets_its_cause_on_the_next_night(night):
    def killed(*_, **__):
        raise KeyboardInterrupt

    night(0.1)
    with pytest.raises(KeyboardInterrupt):
        night(0.2, explain=killed)
    [incident] = night(0.2).incidents
    assert CAUSE.what_changed in incident.summary
