"""Secrets and source text that release 0.1.0 stored are no longer shown or exported after an upgrade."""

import json

import pytest

from tests.upgrade.stored import STORED, hardware_here, load_store, read_views, succeeded, write_suite

# The suite's made-up secrets: a parameter, the token in a URL, and a constant in an imported module.
SECRETS = ["made-up-key-in-params", "made-up-token-in-url", "made-up-key-in-source"]
SOURCE_TEXT = ["SERVICE_KEY", "LOADING_SECONDS", "LATENCY_MS"]
VIEWS_QUERY = "SELECT table_name FROM information_schema.views WHERE table_schema = 'nightbench'"


@pytest.fixture
def store(new_database, monkeypatch):
    """The URL of a database that no nightbench has opened yet."""
    url = new_database()
    monkeypatch.setenv("NIGHTBENCH_DATABASE_URL", url)
    return url


def leaks(nightbench, folder):
    """Return each place that shows a secret or source text, with what it shows."""
    names = [row["table_name"] for row in succeeded(nightbench("sql", "--json", VIEWS_QUERY)).json["rows"]]
    shown = {f"view {name}": json.dumps(rows) for name, rows in read_views(nightbench, names).items()}
    succeeded(nightbench("report", "--out", folder / "report"))
    shown |= {f"page {page.name}": page.read_text() for page in (folder / "report").glob("*.html")}
    for name in ("new.jsonl", "new.csv"):
        succeeded(nightbench("export", "--out", folder / name))
        shown[name] = (folder / name).read_text()

    # Only the secret goes: the rest of its URL still says what was measured.
    for place in ("view latest", "new.jsonl", "new.csv"):
        assert "data.example/set" in shown[place]
    return [(place, text) for place, content in shown.items() for text in SECRETS + SOURCE_TEXT if text in content]


def test_the_release_did_store_them():
    export = (STORED / "export.jsonl").read_text()
    assert all(text in export for text in SECRETS + SOURCE_TEXT)


@pytest.mark.parametrize(
    "command",
    [
        ("database", "restore", STORED / "store.dump"),
        ("import", STORED / "export.jsonl"),
        ("import", STORED / "results"),
    ],
    ids=["backup", "export", "results"],
)
def test_old_files_leak_nothing_once_they_are_read(command, store, nightbench, tmp_path):
    succeeded(nightbench(*command))
    assert leaks(nightbench, tmp_path) == []


def test_a_case_with_secrets_keeps_its_series_and_its_next_night_leaks_nothing(store, nightbench, tmp_path):
    write_suite(tmp_path)
    load_store(store, hardware_here(nightbench, tmp_path))

    night = nightbench("run", "--case", "train", "--json")

    assert night.status == 1, night.out + night.err
    assert [secret for secret in SECRETS if secret in night.out + night.err] == []
    assert leaks(nightbench, tmp_path) == []
    history = read_views(nightbench, ["history"])["history"]
    points = [point for point in history if (point["case_name"], point["metric"]) == ("train", "throughput")]
    earlier = {(point["variant"], point["series"]) for point in points if point["run"] != night.json["run"]}
    tonight = {(point["variant"], point["series"]) for point in points if point["run"] == night.json["run"]}
    assert tonight == earlier
    assert sorted(variant for variant, _ in tonight) == ["default", "tuned"]
