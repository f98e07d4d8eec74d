"""Import and export, against a real store."""

import csv
import gzip
import io
import json
import os
import random
import shlex
from datetime import timedelta

import pytest

from pipeline.errors import InputError
from pipeline.formats import Hints
from pipeline.history import import_files, importing, revising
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
    def load_files(*files, replace=False, executor=None, **hints):
        """Each is a path, or the rows of a CSV file."""
        paths = [tmp_path / f"{n}.csv" if isinstance(file, list) else file for n, file in enumerate(files)]
        for path, file in zip(paths, files, strict=True):
            if path is not file:
                path.write_text(HEADER + "".join(file))
        return importing.store(import_files.read(paths, Hints(**hints)), nights.suite, replace, executor).stored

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
    assert states(nights.run(0.11, params={"size": 8, "workers": 1, "mode": "slow"})) == {"a": "regressed"}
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
    assert [load(tmp_path / "all.jsonl") for _ in range(2)] == [len(verdicts(db)), 0]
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
        load(tmp_path / "cut.jsonl")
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


def served(folder, night, prompt, rate):
    """The result file of one `vllm bench serve`."""
    run = {"date": (START + timedelta(days=night)).isoformat(), "model_id": "org/tiny", "completed": 4}
    path = folder / f"{night}-{prompt}.json"
    path.write_text(json.dumps(run | {"total_input_tokens": 4 * prompt, "output_throughput": rate}))
    return path


def stored_values(db):
    query = "SELECT case_name, array_agg(value ORDER BY time) FROM point JOIN series ON id = series GROUP BY id"
    return {row["case_name"]: row["array_agg"] for row in db.rows(query)}


def test_each_configuration_keeps_its_own_series_from_one_import_to_the_next(db, load, tmp_path):
    load(served(tmp_path, 0, 128, 900))
    load(served(tmp_path, 1, 4096, 300))
    load(served(tmp_path, 2, 4096, 301), served(tmp_path, 3, 128, 901))
    assert stored_values(db) == {"tiny": [900, 901], "tiny[input_len=4096]": [300, 301]}


def test_history_of_an_earlier_release_is_continued(db, load, tmp_path):
    load(served(tmp_path, 0, 128, 900))
    db.execute("UPDATE series SET imported_as = NULL")
    assert load(served(tmp_path, 0, 128, 900), served(tmp_path, 1, 128, 901)) == 1
    assert stored_values(db) == {"tiny": [900, 901]}


def test_a_namesake_in_another_folder_is_another_case_but_a_moved_file_is_not(db, load, tmp_path):
    def write(folder, *rows):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "log.csv").write_text("date,latency_s\n" + "".join(rows))
        return tmp_path / folder / "log.csv"

    load(write("half", "2026-01-01,1\n"))
    load(write("copy", "2026-01-01,1\n", "2026-01-02,2\n"))
    load(write("full", "2026-01-03,7\n"))
    (tmp_path / "copy" / "log.csv").unlink()
    load(write("moved", "2026-01-04,3\n"))
    assert stored_values(db) == {"log": [1, 2, 3], "log[folder=full]": [7]}


def test_history_goes_to_the_executor_that_has_its_hardware(db, load, nights):
    nights.write("a", top="[executors.first]\n[executors.second]", each='executor = ["first", "second"]')
    load(history([100] * 20))
    night = nights.run(0.3, executor="second")
    assert {case.executor: case.state for case in night.cases}["second"] == "regressed"
    assert db.column("SELECT executor FROM series WHERE metric = 'step_time'") == ["second"]

    load([row.replace("GPU", "Other") for row in history([100] * 3)], executor="first")
    assert db.column("SELECT executor FROM series WHERE hardware = 'Other'") == ["first"]
    with pytest.raises(InputError, match="did you mean 'second'"):
        load(history([100]), executor="secnod")


def test_the_command_says_what_it_made_and_opens_nothing_for_a_case_that_ended_long_ago(db, nightbench, tmp_path):
    def rows(case, days_ago):
        days = [now() - timedelta(days=days_ago + 20 - night) for night in range(21)]
        return [f"{day:%F},{case},GPU,step_time,{100 if night < 14 else 130},ms\n" for night, day in enumerate(days)]

    (tmp_path / "nights.csv").write_text(HEADER + "".join(rows("current", 1) + rows("retired", 365)))
    summary = nightbench("import", "nights.csv").out.partition("Read 42 readings")[2]
    assert ["current", "GPU", "local", "1", "1"] in [line.split() for line in summary.splitlines()]
    assert "2 series (2 new) of 2 cases" in summary
    incidents = summary.partition("Opened 1 incident")[2]
    assert "current" in incidents and "retired" not in incidents


def test_a_folder_is_read_to_its_depth_and_files_with_no_results_are_listed(tmp_path):
    run = {"machine_info": {}, "datetime": "2026-01-02", "benchmarks": [{"name": "it", "stats": {"median": 0.01}}]}
    (folder := tmp_path / "storage" / "Linux").mkdir(parents=True)
    for name, document in {"1.json": run, "2.json": run | {"benchmarks": []}, "machine.json": {"cpu": "x"}}.items():
        (folder / name).write_text(json.dumps(document))
    files = import_files.read([tmp_path / "storage"], Hints())
    assert [list(readings.table["value"]) for readings in files.readings] == [[0.01]]
    assert [path.name for path in files.left_out] == ["2.json", "machine.json"]
    with pytest.raises(InputError, match="not recognised"):
        import_files.read([folder / "1.json", folder / "machine.json"], Hints())


def test_an_unclear_column_is_refused_with_the_command_that_settles_it(nightbench, tmp_path):
    (tmp_path / "my runs.csv").write_text("date,tiles,latency_ms\n2026-01-02,2,1.5\n2026-01-02,8,4.5\n")
    refused = nightbench("import", "my runs.csv", "--dry-run", "--json")
    assert refused.status == 2
    command = next(line for line in refused.err.splitlines() if "--setting" in line)
    results = nightbench(*shlex.split(command)[1:]).json["results"]
    assert [one["case"] for one in results] == ["my runs[tiles=2]", "my runs[tiles=8]"]


SGLANG_RUN = '{{"mean_e2e_latency_ms": {0}, "output_throughput": {1}, "completed": 10}}\n'


@pytest.mark.parametrize(
    ("name", "header", "line"), [("runs.jsonl", "", SGLANG_RUN), ("runs.csv", "latency_ms,qps\n", "{0},{1}\n")]
)
def test_an_undated_file_that_grows_adds_only_its_new_readings(db, load, tmp_path, name, header, line):
    file, text = tmp_path / name, header
    for night, latency in enumerate([100, 101, 100, 200]):
        text += line.format(latency, 1000 / latency)
        file.write_text(text)
        os.utime(file, (written := (START + timedelta(days=night)).timestamp(), written))
        assert (load(file), load(file)) == (2, 0)
    assert [row["value"] for row in verdicts(db) if row["unit"] == "s"] == [0.1, 0.101, 0.1, 0.2]


def test_paddle_logs_of_one_name_are_told_apart_by_the_work_of_a_step(db, load, tmp_path):
    def log(day, ips, cost):
        (file := tmp_path / f"train-2026-01-0{day}.log").write_text(f"[Iter: 1/9] {cost} ips: {ips} images/s\n")
        return file

    load(log(1, 128, ""))  # as a series that was stored before that work was recorded
    load(log(2, 129, "batch_cost: 0.5s,"))
    load(log(3, 64, "batch_cost: 1.0s,"))  # half as fast
    load(log(4, 200, "batch_cost: 0.64s,"))  # twice the batch
    speeds = [(row["case_name"], row["value"]) for row in verdicts(db) if row["metric"] == "ips"]
    assert speeds == [("train", 128), ("train", 129), ("train", 64), ("train[items_per_step=~128]", 200)]


def test_no_file_of_a_folder_that_may_hold_results_is_passed_over_in_silence(tmp_path):
    (tmp_path / "config.json").write_text('{"model": "bert"}')
    (tmp_path / "old.csv.gz").write_bytes(gzip.compress((HEADER + "".join(history([1]))).encode()))
    (tmp_path / "train.log").touch()
    (tmp_path / "weights.bin").touch()
    files = import_files.read([tmp_path], Hints())
    assert [readings.path.name for readings in files.readings] == ["old.csv.gz"]
    assert [path.name for path in files.left_out] == ["config.json", "train.log"]

    (tmp_path / "latency.json.gz").write_bytes(gzip.compress(b'{"avg_latency": 2.5}'))
    files = import_files.read([tmp_path], Hints())
    assert [readings.path.name for readings in files.readings] == ["latency.json.gz"]
    assert [path.name for path in files.left_out] == ["config.json", "old.csv.gz", "train.log"]


def test_an_export_keeps_a_link_and_the_mode_of_the_file_that_it_replaces(db, nightbench, tmp_path):
    (private := tmp_path / "private.csv").touch(mode=0o600)
    (link := tmp_path / "latest.csv").symlink_to(private)
    assert nightbench("export", "--out", link).status == 0
    assert (link.is_symlink(), private.stat().st_mode & 0o777) == (True, 0o600)
    assert "metric" in private.read_text()
