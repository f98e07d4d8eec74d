import re
from pathlib import Path

import pytest
from psycopg2.errors import InsufficientPrivilege

from pipeline.errors import InputError
from pipeline.results import Hardware, now
from pipeline.store import connect, reader
from tests import grafana

MANUAL = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()


def ask(db, query):
    with reader.query(db, query) as (names, rows):
        return [dict(zip(names, row, strict=True)) for row in rows]


def test_the_reader_logs_in_and_runs_every_panel_but_sees_no_table(months, nightbench):
    with connect(nightbench("database", "reader").out.strip(), migrate=False) as db:
        empty = [title for title, query in grafana.queries(db) if not db.rows(query)]
        # The first case by name has no tuned variant.
        assert empty == ["series: Speed-up"]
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
    assert {report["case"] for report in reports} == {"bert-base.train[eager]", "bert-base.train[compiled]"}
