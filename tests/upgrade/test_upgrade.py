"""What users stored with release 0.1.0 opens whole, and their nights go on.

These tests use only the command and the documented views, so they hold however the code behind those changes.
"""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.upgrade.stored import (
    STORED,
    as_if_recorded_here,
    as_sql,
    hardware_here,
    load_store,
    read_views,
    released_views,
    succeeded,
    write_suite,
)

# What was measured and what people decided. Sentences, statistics and masked parameters may change with a release.
KEPT_COLUMNS = {
    "runs": "run kind started_at finished_at in_baseline excluded_by excluded_why",
    "history": "case_name executor hardware variant metric unit better time run value launches in_baseline",
    "verdicts": "run case_name executor variant tuned state no_answer result",
    "incidents": "incident state opened_at cases last_good_run first_bad_run changed_by changed_why conclusion",
    "incident_metrics": "incident case_name variant metric first_bad_run",
    "tunings": "tuning run incident case_name state gain verified recovery best_step_time trials",
    "tuning_trials": "tuning trial state step_time winner",
    "launches": "result run case_name variant purpose launch warmup_steps step_seconds metrics",
}


@pytest.fixture
def store(new_database, monkeypatch):
    """The URL of a database that no nightbench has opened yet."""
    url = new_database()
    monkeypatch.setenv("NIGHTBENCH_DATABASE_URL", url)
    monkeypatch.setenv("PGTZ", "UTC")
    return url


def kept(view, rows):
    """Count the rows by their kept columns. When a series stops learning is for each release's detector to say."""
    rows = [row | {"state": "pass"} if row.get("state") == "learning" else row for row in rows]
    return Counter(json.dumps({name: row[name] for name in KEPT_COLUMNS[view].split()}, sort_keys=True) for row in rows)


def test_the_fixtures_hold_what_the_other_tests_rely_on():
    views = released_views()
    assert Counter(run["kind"] for run in views["runs"]) == {"import": 7, "night": 6}
    assert [run["excluded_why"] for run in views["runs"] if run["excluded_by"]] == ["the data server was down"]
    incidents = {incident["state"]: (incident["cases"], incident["conclusion"]) for incident in views["incidents"]}
    assert incidents == {"accepted": (["infer"], "software"), "open": (["train"], "software")}
    assert [tuning["state"] for tuning in views["tunings"]] == ["promoted"]


@pytest.mark.parametrize(
    "command",
    [("database", "restore", STORED / "store.dump"), ("import", STORED / "export.jsonl")],
    ids=["backup", "export"],
)
def test_a_backup_and_an_export_open_whole(command, store, nightbench, tmp_path):
    succeeded(nightbench(*command))

    before, after = released_views(), read_views(nightbench, KEPT_COLUMNS)
    for view in KEPT_COLUMNS:
        assert kept(view, after[view]) == kept(view, before[view]), view
    culprits = {incident["state"]: incident["explanation"]["culprit"]["name"] for incident in after["incidents"]}
    assert culprits == {"accepted": "infer.py", "open": "bench.py"}
    assert after["tunings"][0]["best"]["workers"] == before["tunings"][0]["best"]["workers"]

    succeeded(nightbench("report", "--out", tmp_path / "report"))
    pages = {page.name: page.read_text() for page in (tmp_path / "report").glob("*.html")}
    kinds = Counter(name.partition("-")[0] for name in pages)
    assert (kinds["case"], kinds["incident"], kinds["tuning"]) == (3, 2, 1)
    assert kinds["run"] >= 6
    assert "bench.py" in pages["index.html"]
    assert any("the larger model is worth it" in page for page in pages.values())


def test_the_next_night_continues_every_series_and_keeps_the_open_incident(store, nightbench, tmp_path):
    write_suite(tmp_path)
    load_store(store, hardware_here(nightbench, tmp_path))

    night = nightbench("run", "--json")

    assert night.status == 1, night.out + night.err
    before, after = released_views(), read_views(nightbench, ["history", "verdicts", "incidents", "tunings"])
    tonight = night.json["run"]
    last_night = max(before["runs"], key=lambda run: run["started_at"])["run"]

    def series_of(views, run):
        points = [point for point in views["history"] if point["run"] == run]
        return {(point["case_name"], point["variant"], point["metric"]): point["series"] for point in points}

    # A later release may measure more, but each old series must get tonight's point.
    assert series_of(after, last_night).keys() == series_of(before, last_night).keys()
    assert series_of(after, last_night).items() <= series_of(after, tonight).items()

    states = {(row["case_name"], row["variant"]): row["state"] for row in after["verdicts"] if row["run"] == tonight}
    assert states.pop(("train", "default")) == "regressed"
    assert states.keys() == {("train", "tuned"), ("evaluate", "default"), ("infer", "default")}
    assert set(states.values()) <= {"pass", "learning"}, states
    assert kept("incidents", after["incidents"]) == kept("incidents", before["incidents"])
    assert kept("tunings", after["tunings"]) == kept("tunings", before["tunings"])

    # The case in the incident is held to its last good night, and the others to their last night.
    [incident] = [row for row in before["incidents"] if row["unresolved"]]
    [train] = [case for case in night.json["cases"] if case["state"] == "regressed"]
    assert train["evidence"] == "paired"
    baselines = {
        (row["case_name"], row["variant"]): row["run"] for row in read_views(nightbench, ["baselines"])["baselines"]
    }
    assert baselines.pop(("train", "default")) == incident["last_good_run"]
    assert set(baselines.values()) == {last_night}

    succeeded(nightbench("database", "backup", tmp_path / "after.dump"))
    assert "time.sleep" in as_sql(STORED / "store.dump")
    assert "time.sleep" not in as_sql(tmp_path / "after.dump")


def test_result_files_are_imported(store, nightbench):
    succeeded(nightbench("import", STORED / "results"))

    results = [json.loads(file.read_text()) for file in (STORED / "results").glob("*.json")]
    views = read_views(nightbench, ["launches", "history"])
    samples = [launch["samples"] for result in results for launch in result["launches"]]
    assert sorted(launch["step_seconds"] for launch in views["launches"]) == sorted(samples)
    first, second = [point for point in views["history"] if point["metric"] == "step_time"]
    assert first["series"] == second["series"]


def test_the_reproduce_command_of_a_stored_incident_names_the_edit(nightbench, tmp_path):
    """The release's command bisects between two result files, and gives them and the suite by their whole paths."""
    [incident] = [row for row in released_views()["incidents"] if row["unresolved"]]
    _, *arguments, good, bad = incident["reproduce"].replace("/tmp/example", str(tmp_path)).split()
    write_suite(tmp_path / "perf")
    write_suite(tmp_path)
    hardware = hardware_here(nightbench, tmp_path)
    (tmp_path / "nightbench.toml").unlink()  # so that it runs outside the suite's folder
    Path(good).parent.mkdir()
    for path, name in ((good, "good.json"), (bad, "bad.json")):
        Path(path).write_text(as_if_recorded_here((STORED / "results" / name).read_text(), hardware))

    found = succeeded(nightbench(*arguments, good, bad, "--json")).json

    assert found["conclusion"] == "software"
    assert (found["culprit"]["name"], found["culprit"]["checked"]) == ("bench.py", True)


def test_the_trials_of_a_tuning_file_are_learnt_from(nightbench, tmp_path):
    write_suite(tmp_path)
    shutil.copytree(STORED / "tuning", tmp_path / "tuning")
    [file] = (tmp_path / "tuning").glob("tuning-*.json")
    file.write_text(as_if_recorded_here(file.read_text(), hardware_here(nightbench, tmp_path)))

    # The cost model measures nothing, so all that it knows comes from the file.
    tuning = succeeded(nightbench("tune", "train", "--mode", "costmodel", "--out", "tuning", "--json")).json

    assert tuning["predictions"][0]["params"]["workers"] > 1
