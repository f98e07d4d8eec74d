"""What the store keeps, and what it must not."""

import os
import time

import pytest

from pipeline import masking, snapshots
from pipeline.errors import SetupError
from pipeline.snapshots import diff, fetch, record, recording, restore, share
from pipeline.snapshots.store import DAY, Store

SECRET = "open-sesame-0123"


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(masking, "_suite_secrets", set())


def all_stored_bytes():
    return Store().git.run("cat-file", "--batch-all-objects", "--batch")


def let_days_pass(folder, days):
    for file in folder.rglob("*"):
        earlier = file.stat().st_mtime - days * DAY
        os.utime(file, (earlier, earlier))


def test_a_known_secret_is_not_stored_and_comes_back_exactly(project, files_of, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)
    files = {"notes.txt": f"key: {SECRET}\n", "model.py": f"size = 1  # {SECRET}\n"}
    project.write(files)
    first = record(project.root)
    project.write({"notes.txt": f"key: {SECRET}\nsize: 2\n"})
    assert [change.path for change in diff(first, record(project.root))] == ["notes.txt"]
    assert SECRET.encode() not in all_stored_bytes()
    assert files_of(first).items() >= {(path, text.encode()) for path, text in files.items()}

    monkeypatch.setenv("SERVICE_TOKEN", "another-value")
    project.write({"notes.txt": "key: another-value\nsize: 2\n", "model.py": "size = 2\n"})
    with restore(first, project.root) as checkout:
        assert (checkout.root / "notes.txt").read_text() == "key: another-value\n"
        assert (list(checkout.missing), (checkout.root / "model.py").exists()) == (["model.py"], False)


def test_a_committed_file_does_not_depend_on_a_weak_password(project, files_of, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    project.commit({"client.py": "import postgres"})
    snapshot = record(project.root)
    monkeypatch.delenv("DB_PASSWORD")
    assert (snapshot.dirty, files_of(snapshot)["client.py"]) == (False, b"import postgres")


def test_a_secret_that_becomes_known_leaves_the_next_snapshot(project, monkeypatch):
    monkeypatch.setattr(recording, "SETTLING_NS", 0)
    project.write({"notes.txt": SECRET})
    first = record(project.root)
    masking.remember_secrets({"api_key": SECRET})
    holding = [Store().files_holding(snapshot.tree, [SECRET]) for snapshot in (first, record(project.root))]
    assert holding == [["notes.txt"], []]


@pytest.fixture
def three_nights(project):
    nights = []
    for text in ("the baseline", "long forgotten", "the latest"):
        project.write({"notes.txt": text})
        nights.append(record(project.root))
    return nights


def test_only_what_nothing_has_needed_is_deleted(project, home, three_nights, files_of):
    baseline, forgotten, latest = three_nights
    snapshots.keep([baseline.tree], snapshots.DAYS_BASELINE)
    snapshots.prune()
    let_days_pass(home / "snapshots", 100)
    snapshots.prune()  # The first night after a pause has not yet said what it needs.
    assert b"long forgotten" in all_stored_bytes()

    assert record(project.root) == latest
    let_days_pass(home / "snapshots", 8)
    in_use = Store()
    snapshots.prune()
    assert b"long forgotten" in all_stored_bytes()
    del in_use
    snapshots.prune()
    assert b"long forgotten" not in all_stored_bytes()
    assert [files_of(kept)["notes.txt"] for kept in (baseline, latest)] == [b"the baseline", b"the latest"]
    with pytest.raises(SetupError, match="deleted after 60 days unused"):
        restore(forgotten, None)


def test_a_pruning_that_is_killed_at_its_last_step_loses_nothing(home, three_nights, files_of, monkeypatch):
    rename = type(home).rename

    def die_at_second_rename(source, target):
        if source.name == "objects.new":
            raise KeyboardInterrupt
        return rename(source, target)

    snapshots.keep([three_nights[0].tree], snapshots.DAYS_BASELINE)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(home), "rename", die_at_second_rename)
        Store().delete_expired(time.time() + 100 * DAY)
    assert files_of(three_nights[0])["notes.txt"] == b"the baseline"


def test_a_shared_snapshot_stays_while_any_store_needs_it(project, tmp_path, three_nights, files_of, monkeypatch):
    shared, (ours, theirs, forgotten) = tmp_path / "shared", three_nights
    for snapshot in three_nights:
        share(snapshot, str(shared))
    let_days_pass(shared, 100)
    snapshots.prune_shared(str(shared), "one store", [ours.tree])  # The other has had no time to say what it needs.
    snapshots.prune_shared(str(shared), "another", [theirs.tree])
    let_days_pass(shared, 100)
    project.write({"notes.txt": "tonight"})
    tonight = record(project.root)
    share(tonight, str(shared))
    snapshots.prune_shared(str(shared), "one store", [ours.tree])
    assert not list(shared.rglob(f"*{forgotten.tree}*"))

    monkeypatch.setenv("NIGHTBENCH_HOME", str(tmp_path / "second"))
    fetch(tonight, str(shared))
    assert b"the baseline" not in all_stored_bytes()
    for snapshot in (theirs, ours):
        fetch(snapshot, str(shared))
    assert files_of(ours)["notes.txt"] == b"the baseline"
