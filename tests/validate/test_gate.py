"""The ways in which Great Expectations passes what it should not, and users' own expectations."""

import pytest
from great_expectations import expectations as gxe

from pipeline.stages import loading, planning
from pipeline.store import connect
from pipeline.validate import ExpectationError, Gate, check_quality, check_regressions
from tests.nights import Nights, states


@pytest.mark.parametrize(
    "change",
    [
        "statistic = 'NaN'",
        "statistic = 'Infinity'",
        "bound = 'NaN'",
        "bound = 'Infinity'",
        "statistic = NULL, bound = NULL",
    ],
)
def test_a_statistic_that_is_no_number_is_never_within_its_limit(nights, db, change):
    nights.run()
    assert check_regressions(Gate(db.url), 1, 3).over_bound == []
    db.execute(f"UPDATE judgement SET {change}")
    assert len(check_regressions(Gate(db.url), 1, 3).over_bound) == 3


def test_an_empty_batch_is_no_pass(db):
    with pytest.raises(ExpectationError, match="did not see all"):
        check_regressions(Gate(db.url), 1, points=3)
    with pytest.raises(ExpectationError, match="did not see all"):
        check_quality(Gate(db.url), results=1)


def test_an_empty_suite_is_no_pass(db):
    with pytest.raises(ExpectationError):
        Gate(db.url).run("empty", "SELECT 1 AS one", [])


def test_an_expectation_that_raises_is_not_taken_for_one_that_failed(db):
    with pytest.raises(ExpectationError, match="nonesuch"):
        Gate(db.url).run("broken", "SELECT 1 AS one", [gxe.ExpectColumnValuesToNotBeNull(column="nonesuch")])


def test_every_bad_result_is_rejected_however_many(nights, db):
    plan = planning.plan(nights.suite, nights.suite.cases)
    loading.load(nights.result(plan.run, f"case{n}", 0.0 if n else 0.1) for n in range(251))
    assert len(check_quality(Gate(db.url), 251)) == 250


def test_a_dollar_in_the_password_works_and_stays_out_of_the_docs(db, home, tmp_path, monkeypatch, capfd):
    name = db.url.rpartition("/")[2]
    db.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'pa$word'; DROP SCHEMA nightbench CASCADE")
    db.execute(f"CREATE SCHEMA nightbench AUTHORIZATION {name}")  # and the role is no superuser
    monkeypatch.setenv("NIGHTBENCH_DATABASE_URL", f"postgresql+psycopg2://{name}:pa$word@{db.url.partition('@')[2]}")
    nights = Nights(tmp_path)
    nights.run()
    night = nights.run(0.2)
    with connect() as own:
        assert own.column("SELECT success FROM validation WHERE suite = 'regression' ORDER BY id") == [True, False]
    pages = [page.read_text() for page in (home / "artifacts" / night.run / "data-docs").rglob("*.html")]
    assert any("Every series is within its limit" in page for page in pages)
    assert not any("pa$word" in page for page in pages)
    assert capfd.readouterr() == ("", "")  # no progress bars


def test_a_limit_on_a_metric_opens_an_incident(nights):
    nights.write("a", each="limits = { step_time_p99 = { max = 0.2 } }")
    assert nights.run(extra={"step_time_p99": 0.15}).status == 0
    night = nights.run(extra={"step_time_p99": 0.25})
    assert (night.status, nights.reruns) == (1, 1)
    assert night.cases[0].reason == "step_time_p99 is 250 ms, over its limit of 200 ms"
    assert nights.run(extra={"step_time_p99": 0.15}).incidents == []


@pytest.mark.parametrize(
    ("declared", "state", "said"),
    [
        ('type = "ExpectColumnValuesToBeBetween", kwargs = { column = "value", min_value = 5 }', "learning", ""),
        (
            'type = "expect_column_values_to_be_between", kwargs = { column = "value", min_value = 50 }',
            "regressed",
            "saw",
        ),
        (
            'type = "ExpectColumnMaxToBeBetween", kwargs = { column = "value", min_value = 50, severity = "warning" }',
            "learning",
            "",
        ),
        ('type = "ExpectColumnMaxToBeBetwen"', "invalid", "expect_column_max_to_be_between"),
        ('type = "ExpectColumnMaxToBeBetween", kwargs = { colum = "value" }', "invalid", "colum"),
        ('type = "ExpectColumnMaxToBeBetween", kwargs = { column = "valu", min_value = 1 }', "invalid", "valu"),
    ],
)
def test_any_expectation_type_can_be_declared(nights, declared, state, said):
    nights.write("a", each=f'expectations = [{{ metric = "throughput", {declared} }}]')
    night = nights.run()
    assert states(night) == {"a": state}
    assert said in night.cases[0].reason


def test_a_limit_on_a_metric_that_is_not_reported_is_no_pass(nights):
    nights.write("a", each="limits = { step_tim = { max = 0.2 } }")
    night = nights.run()
    assert (night.status, states(night)) == (3, {"a": "invalid"})
    assert "did you mean 'step_time'" in night.cases[0].reason
