"""What the confirm stage asks for, and what it makes of the answer."""

from pipeline.results import Launch, Metric, Result, now
from pipeline.stages import confirming
from pipeline.stages.documents import NightPlan, Suspect
from pipeline.suite import Case


def test_a_suspect_metric_is_asked_of_every_launch_and_may_usually_be_zero(tmp_path, monkeypatch):
    case = Case(name="c", root=tmp_path, workload="bench.py:train")
    tonight = Result(case="c", metrics={"errors": Metric(unit="count")}, launches=[Launch(metrics={"errors": 2})])
    jobs = []
    monkeypatch.setattr(confirming.dispatch, "measure_all", lambda given, **_: jobs.extend(given) or [tonight])
    monkeypatch.setattr(confirming.artifacts, "keep", lambda _, document: document)
    suspect = Suspect(case=case, result=tonight, references={"errors": 0})
    [found] = confirming.confirm(None, NightPlan(run="n", started_at=now(), jobs=[]), case.executor, [suspect])
    assert [job.wanted for job in jobs] == [("errors",)]
    assert confirming.metric_still_off(found) == "errors"
