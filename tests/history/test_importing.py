"""Import and export, against a real store."""

import csv
import io
import json
import os
import random
from datetime import timedelta

import pytest

from pipeline.errors import InputError
from pipeline.formats import Hints
from pipeline.history import importing, revising
from pipeline.incidents import lifecycle
from pipeline.results import now
from pipeline.store import connect
from pipeline.store import transfer as exporting
from tests.nights import states

HEADER = "time,case,hardware,metric,value,unit\n"
START = now().replace(microsecond=0) - timedelta(days=100)
VERDICTS = """
    SELECT case_name, metric, unit, params, time, run, value, launches, judgement.state, event, reference, regressed
    FROM point JOIN series ON series.id = point.series LEFT JOIN judgement USING (series, time) ORDER BY 1, 2, time"""


def history(levels, case="a"):
    """Rows of step times in milliseconds, one a night."""
    noise = random.Random(case)
    return [
        f"{(START + timedelta(days=night)).isoformat()},{case},GPU,step_time,{level * noise.gauss(1, 0.003)},ms\n"
        for night, level in enumerate(levels)
    ]


@pytest.fixture
def load(nights, tmp_path):
    def load_files(*files, replace=False, **hints):
        """Each is a path, or the rows of a CSV file."""
        paths = [tmp_path / f"{n}.csv" if isinstance(file, list) else file for n, file in enumerate(files)]
        for path, file in zip(paths, files, strict=True):
            if path is not file:
                path.write_text(HEADER + "".join(file))
        read = importing.read_all(paths, Hints(**hints))
        return importing.store(list(read.values()), [], nights.suite, replace)

    return load_files


def verdicts(db, *less):
    return [{key: value for key, value in row.items() if key not in less} for row in db.rows(VERDICTS)]


def test_shuffled_twice_or_backfilled_gives_the_same_verdicts(db, load, new_database, monkeypatch):
    rows = history([100] * 20 + [120] * 10) + history([50] * 30, "b")
    assert load(rows) == 60
    expected = verdicts(db, "run")
    assert {row["case_name"] for row in expected if row["state"] == "regressed"} == {"a"}
    assert load(rows, rows[::-1]) == 0
    assert verdicts(db, "run") == expected

    monkeypatch.setenv("NIGHTBENCH_DATABASE_URL", new_database())
    assert load(rows[45:] + rows[15:30]) == 30
    assert load(random.Random(0).sample(rows, 60), rows[:5]) == 30
    with connect() as other:
        assert verdicts(other, "run") == expected


def test_history_opens_its_incident_and_tells_nobody(db, load):
    load(history([100] * 15 + [130] * 8 + [100] * 15 + [130] * 8))
    assert db.column("SELECT state FROM incident") == ["open"]
    assert db.column("SELECT key FROM message WHERE NOT addressed") == []


def test_history_continues_into_the_nights(db, load, nights, tmp_path):
    (tmp_path / "bench.py").write_text("def train(size, workers=1, *, mode='fast'): ...")
    nights.write("a", each='params = { size = 8, workers = 1, mode = "slow" }')
    load(history([100] * 20))
    assert states(nights.run(0.11, params={"size": 8, "mode": "slow"})) == {"a": "regressed"}
    assert db.column("SELECT count(*) FROM series WHERE metric = 'step_time'") == [1]


def test_a_backfill_joins_the_series_of_the_nights(db, load, nights):
    nights.run(0.1, params={"size": 8})
    load([row.replace("step_time", "throughput").replace("ms", "samples/s") for row in history([10] * 20)])
    assert db.column(
        "SELECT count(*) FROM point JOIN series ON id = series WHERE metric = 'throughput' GROUP BY id"
    ) == [21]


def test_rows_of_one_moment_are_launches_of_one_point(db, load):
    load([f"2026-01-02,a,GPU,step_time,{value},s\n" for value in (1, 2, 9)])
    assert [(row["value"], row["launches"]) for row in verdicts(db)] == [(2, 3)]


def test_other_values_for_a_stored_night_are_refused_whole_or_replace_it(db, load):
    load(history([100] * 20 + [900] * 5))
    before = verdicts(db)
    with pytest.raises(InputError, match=r"other values for 5 points.*--replace"):
        load(history([50] * 3, "b"), history([100] * 25))
    assert verdicts(db) == before
    assert db.column("SELECT case_name FROM series") == ["a"]
    assert load(history([100] * 25), replace=True) == 5
    assert not any(row["regressed"] or row["state"] == "regressed" for row in verdicts(db))


@pytest.mark.parametrize(
    ("row", "hints", "message"),
    [
        ("2026-01-03,a,GPU,step_time,1,MB\n", {}, "stored in 's'"),
        ("2026-01-03,a,GPU,step_time,1,s\n", {"units": {"step_time": "s:higher"}}, "stored as lower is better"),
        ("2026-01-03,a,GPU,step_time,0,s\n", {}, "no measurement"),
        ("2126-01-03,a,GPU,step_time,1,s\n", {}, "after today"),
    ],
)
def test_what_does_not_fit_the_series_is_refused(db, load, row, hints, message):
    load(["2026-01-02,a,GPU,step_time,1,s\n"])
    with pytest.raises(InputError, match=message):
        load([row], **hints)
    assert len(verdicts(db)) == 1


def test_an_undated_file_is_stored_once_however_often_it_is_copied(load, tmp_path):
    first, second = tmp_path / "latency.json", tmp_path / "other.json"
    first.write_text('{"avg_latency": 2.5}')
    assert load(first) == 1
    second.write_text('{"avg_latency": 2.6}')
    for path in (first, second):
        os.utime(path, (1.7e9, 1.7e9))
    assert load(first) == 0
    with pytest.raises(InputError, match=r"same moment.*--time"):
        load(first, second, case="llama")


def test_our_own_results_pass_the_gate(db, load, nights, tmp_path):
    files = [nights.result("elsewhere", case, step).save(tmp_path) for case, step in [("a", 0.1), ("b", 0)]]
    assert (load(*files), load(*files)) == (2, 0)
    assert db.column("SELECT state FROM outcome ORDER BY case_name") == ["learning", "invalid"]
    assert {row["case_name"] for row in verdicts(db)} == {"a"}


def test_an_export_restores_series_verdicts_and_decisions(db, load, nights, new_database, monkeypatch, tmp_path):
    nights.write("a", "b")
    load(history([100] * 20), history([100] * 20, "b"), history([100] * 15 + [130] * 6 + [180] * 6, "c\\d"))
    revising.exclude(nights.run(0.05).run, "ann", "a cold room")
    [incident] = nights.run({"a": 0.13}).cases[0].incidents
    lifecycle.accept(incident, "ann", "worth it")
    lifecycle.acknowledge(1, "bob", "on it")
    assert nights.run({"a": 0.13}).status == 0
    with (tmp_path / "all.jsonl").open("wb") as file:
        exporting.write_lines(db, file)

    monkeypatch.setenv("NIGHTBENCH_DATABASE_URL", new_database())
    assert [importing.store([], [tmp_path / "all.jsonl"], nights.suite) for _ in range(2)] == [len(verdicts(db)), 0]
    with connect() as other:
        assert verdicts(other) == verdicts(db)
        for query in (
            "SELECT run, case_name, state, reason FROM outcome ORDER BY 1, 2",
            "SELECT id, state, changed_by, changed_why FROM incident ORDER BY id",
            "SELECT id, kind, excluded_why FROM run ORDER BY number",
            "SELECT id, document FROM result ORDER BY id",
        ):
            assert other.rows(query) == db.rows(query)
    assert [case.status for case in nights.run({"a": 0.13, "b": 0.13}).cases] == [0, 1]


@pytest.mark.parametrize("damage", [lambda text: text[: text.rindex(b"{")], lambda text: text[:-40]])
def test_an_export_that_is_cut_short_stores_nothing(db, load, nights, new_database, monkeypatch, tmp_path, damage):
    load(history([100] * 3))
    exporting.write_lines(db, file := io.BytesIO())
    (tmp_path / "cut.jsonl").write_bytes(damage(file.getvalue()))
    monkeypatch.setenv("NIGHTBENCH_DATABASE_URL", new_database())
    with pytest.raises(InputError, match=r"cut\.jsonl: the export is"):
        importing.store([], [tmp_path / "cut.jsonl"], nights.suite)
    with connect() as other:
        assert other.column("SELECT count(*) FROM run") == [0]


def test_csv_export_holds_no_formula_and_reads_back(db, load, nightbench, tmp_path):
    names = ["=cmd|' /c calc'!A0", "+1", "-x", "@sum", "'quoted", "plain"]
    load(*[history([100], name) for name in names])
    assert nightbench("export", "--out", "all.csv").status == 0
    with (tmp_path / "all.csv").open(encoding="utf-8-sig") as file:
        assert {row["case"][0] for row in csv.DictReader(file)} == {"'", "p"}
    assert load(tmp_path / "all.csv") == 0


def test_the_command_previews_without_a_database_and_stores_all_or_nothing(nightbench, tmp_path, home):
    (tmp_path / "good.csv").write_text("date,latency,hits\n2026-01-02,12.5,80\n2026-01-03,0,81\n")
    (tmp_path / "bad.json").write_text(json.dumps({"what": 1}))
    flags = ["--unit", "ms", "--unit", "hits=%", "--higher-is-better", "--case", "web"]
    shown = nightbench("import", "good.csv", *flags, "--dry-run", "--json").json
    assert [(one["case"], one["metric"], one["value"], one["unit"], one["better"]) for one in shown["results"]] == [
        ("web", "latency", 0.0125, "s", "lower"),
        ("web", "hits", 80, "%", "higher"),
        ("web", "hits", 81, "%", "higher"),
    ]
    assert [one["reason"] for one in shown["rejected"]] == ["the value is 0"]
    refused = nightbench("import", "good.csv", "bad.json", *flags)
    assert (refused.status, "bad.json" in refused.err, "--format" in refused.err) == (2, True, True)
    assert not list(home.glob("*"))
