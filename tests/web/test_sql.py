import re
from datetime import timedelta
from pathlib import Path

import pytest
from psycopg2.errors import InsufficientPrivilege

from pipeline.demo import story
from pipeline.errors import InputError
from pipeline.results import Hardware, now
from pipeline.store import connect, reader, schema
from tests import grafana
from tests.web.journeys import SAMPLER

MANUAL = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()


def ask(db, query):
    with reader.query(db, query) as (names, rows):
        return [dict(zip(names, row, strict=True)) for row in rows]


def test_the_reader_logs_in_and_runs_every_panel_but_sees_no_table(months, nightbench):
    with connect(nightbench("database", "reader").out.strip(), migrate=False) as db:
        [tuned] = db.rows('SELECT incident, case_name AS "case" FROM tunings')
        assert [title for title, query in grafana.queries(db, **tuned) if not db.rows(query)] == []
        [overview] = [query for title, query in grafana.queries(db, owner="serving") if "Last night, worst" in title]
        worst = db.rows(overview)[0]
        assert (worst["case_name"], worst["hardware"], worst["owner"]) == (SAMPLER, "NVIDIA H100", "serving")
        assert worst["ratio"] == pytest.approx(1.07, abs=0.01)
        for private in ("result", "delivery", "gate_points"):
            with pytest.raises(InsufficientPrivilege):
                db.rows(f"SELECT * FROM {private}")


@pytest.mark.parametrize("query", re.findall(r"```sql\n(.*?)```", MANUAL, re.S))
def test_each_query_in_the_manual_finds_something(months, query):
    assert ask(months, query)


def test_the_manual_names_every_column_of_every_view(months):
    described = {row[0]: row[1] for row in re.findall(r"^\| `(\w+)` \|(.*)$", MANUAL, re.M)}
    for row in ask(
        months, "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'nightbench'"
    ):
        assert f"`{row['column_name']}`" in described[row["table_name"]], row


@pytest.mark.parametrize(
    "query", ["DELETE FROM runs", "SELECT 1; RESET ROLE; COMMIT; DROP TABLE delivery", "SELECT * FROM run", "SELEC"]
)
def test_a_query_can_only_read_the_views(db, query):
    with pytest.raises(InputError):
        ask(db, query)
    assert db.rows("SELECT * FROM delivery") == []


def test_the_command_prints_a_table_csv_or_json(db, nightbench):
    query = "SELECT '=1+1' AS name, -2 AS n, '[b]100%' AS n;"
    assert "[b]100%" in nightbench("sql", query).out
    assert nightbench("sql", query, "--format", "csv").out == "name,n,n\n'=1+1,-2,[b]100%\n"
    assert nightbench("sql", query, "--json").json == {"rows": [{"name": "=1+1", "n": -2, "n_3": "[b]100%"}]}


def test_a_comparison_uses_only_the_shared_cases_and_lists_the_rest(nights, db):
    nights.write("shared", "old")
    nights.run(0.2, hardware=Hardware(model="A"))
    nights.write("shared", "new")
    nights.run({"shared": 0.1, "new": 0.001}, hardware=Hardware(model="B"))
    rows = ask(db, "SELECT * FROM compare_hardware('A', 'B')")
    assert {row["case_name"]: row["shared"] for row in rows} == {"shared": True, "old": False, "new": False}
    assert rows[0]["overall"] == pytest.approx(2, rel=0.03)


def test_hardware_is_compared_on_readings_of_one_time(nights, db):
    def night(step, model, days_ago):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("pipeline.stages.planning.now", lambda: now() - timedelta(days=days_ago))
            nights.run(step, hardware=Hardware(model=model))

    night(0.22, "NVIDIA A100", days_ago=500)
    night(0.1, "NVIDIA H100", days_ago=499)
    night(0.075, "NVIDIA H100", days_ago=0)  # the software has become faster since the A100 was retired
    night(0.05, "NVIDIA B200", days_ago=0)
    [row] = ask(db, "SELECT * FROM compare_hardware('a100', 'H100')")
    assert (row["speedup"], (row["time_b"] - row["time_a"]).days) == (pytest.approx(2.2, rel=0.03), 1)
    [row] = ask(db, "SELECT * FROM compare_hardware('A100', 'B200')")
    assert (row["shared"], row["speedup"], row["overall"]) == (False, None, None)
    with pytest.raises(InputError, match="choose from NVIDIA A100, NVIDIA B200, NVIDIA H100"):
        ask(db, "SELECT * FROM compare_hardware('V100', 'H100')")


def test_a_case_whose_parameters_changed_is_compared_once(months):
    [row] = ask(months, "SELECT * FROM compare_hardware('L40S', 'A100') WHERE case_name LIKE 'ernie%'")
    assert row["speedup"] == pytest.approx(2.3 / 1.9, rel=0.03)


def test_two_commits_are_compared_on_their_own_nights(months):
    a, b = (story.software(night).files.commit for night in (story.NEW_SAMPLER - 1, story.NEW_SAMPLER))
    rows = ask(months, f"SELECT * FROM compare_commits('{a[:7]}', '{b}') WHERE shared ORDER BY speedup")
    assert (rows[0]["case_name"], rows[0]["hardware"]) == (SAMPLER, "NVIDIA H100")
    assert [row["speedup"] for row in rows[:2]] == pytest.approx([1 / 1.07, 1], abs=0.025)


def test_a_users_view_on_an_earlier_function_survives_an_upgrade(db):
    db.execute(
        """
        DROP FUNCTION compare_hardware;
        CREATE FUNCTION compare_hardware(a text, b text, of_metric text DEFAULT '') RETURNS TABLE (case_name text)
        LANGUAGE sql AS 'SELECT a';
        CREATE VIEW public.mine AS SELECT * FROM compare_hardware('x', 'y')
        """
    )
    schema.migrate(db, again=True)
    assert db.column("SELECT * FROM public.mine") == ["x"]


def test_a_case_that_stops_running_is_stale_unless_the_suite_dropped_it(nights, db):
    nights.write("kept", "dropped")
    nights.run()
    nights.write("kept")
    nights.run()
    db.execute("UPDATE run SET started_at = started_at - interval '2 days'")
    [stale] = ask(db, "SELECT * FROM stale_cases")
    assert (stale["case_name"], stale["last_run_at"] < now()) == ("kept", True)


def test_the_stored_history_can_be_replayed(months, nightbench):
    reports = nightbench("backtest", "--min-change", "10%", "--json").json["regressions"]
    cases = {report["case"].split()[0] for report in reports}
    assert cases >= {"bert-base.train[eager]", "bert-base.train[compiled]"}
    assert not cases & {SAMPLER, "minicpm.moe[fused]"}  # whose losses are smaller
