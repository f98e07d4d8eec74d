import os
import shutil
from pathlib import Path

import pytest

from pipeline.errors import SetupError
from pipeline.snapshots import Snapshot, changed_stamps, diff, record, restore, stamp
from pipeline.snapshots.store import Store


def test_ignored_large_and_secret_files_are_linked_and_never_stored(project, small_is_large):
    clean = record(project.root)
    unstored = {"data/train.csv": "ROWS", "perf/fast.so": "CODE", "big.bin": "BIG" * 500, "perf/.env": "KEY"}
    project.write(unstored | {"__pycache__/model.cpython-311.pyc": "stale"})
    assert record(project.root) == clean
    with restore(clean, project.root / "perf") as checkout:
        assert {path: (checkout.root / path).read_text() for path in unstored} == unstored
        assert set(checkout.links) == {"data", "perf/fast.so", "big.bin", "perf/.env"}
    everything = Store().git.run("cat-file", "--batch-all-objects", "--batch")
    assert not [text for text in unstored.values() if text.encode() in everything]


def test_a_large_tracked_file_is_never_swapped_for_another_version(project, small_is_large):
    project.commit({"table.bin": "a" * 2000})
    committed = record(project.root)
    project.write({"table.bin": "b" * 2000})
    edited = record(project.root)
    project.write({"table.bin": "c" * 2000})
    assert not committed.dirty
    assert [change.path for change in diff(committed, edited)] == edited.uncommitted == ["table.bin"]
    with restore(committed, project.root) as checkout:
        assert (checkout.root / "table.bin").read_text() == "a" * 2000
    with restore(edited, project.root) as checkout:
        assert list(checkout.missing) == ["table.bin"]
        assert not (checkout.root / "table.bin").exists()


def test_a_checkout_is_reused_and_mended(project):
    project.write({"data/x": "kept"})
    snapshot = record(project.root)
    with restore(snapshot, project.root) as first:
        inode = (first.root / ".gitignore").stat().st_ino
        (first.root / "model.py").write_text("size = 7\n")
        (first.root / "output.txt").write_text("")
        shutil.rmtree(first.root / "perf")
        (first.root.parent / "index.lock").touch()
    with restore(snapshot, project.root) as second:
        assert (second.root / ".gitignore").stat().st_ino == inode
        assert (second.root / "model.py").read_text() == "size = 1\n"
        assert (second.root / "perf/nightbench.toml").exists()
        assert not (second.root / "output.txt").exists()
    assert (project.root / "data/x").read_text() == "kept"


def test_checkouts_in_use_are_separate_and_unused_ones_are_pruned(project, new_project):
    snapshot = record(project.root)
    with restore(snapshot, project.root) as a, restore(snapshot, project.root) as b:
        assert a.root != b.root
    os.utime(b.root.parent / ".used", (0, 0))
    other = new_project("other", {"a": ""})
    restore(record(other.root), other.root).close()
    assert a.root.exists()
    assert not b.root.exists()


def test_a_folder_that_is_ignored_now_is_not_written_through(project):
    project.write({"data/a": "today", "data/b": "today", "data/__pycache__/a.pyc": ""})
    today = record(project.root)
    project.write({".gitignore": "", "data/a": "then", "data/b": None})
    then = record(project.root)
    project.write({".gitignore": "data/\n", "data/a": "today", "data/b": "today"})
    before = project.state()
    restore(today, project.root).close()
    with restore(then, project.root) as checkout:
        assert {file.name: file.read_text() for file in (checkout.root / "data").iterdir()} == {
            "a": "then",
            "b": "today",
        }
    assert project.state() == before


def test_symlinks_reach_outside_data_but_not_todays_code(project, tmp_path):
    (tmp_path / "corpus").write_text("outside")
    (project.root / "corpus").symlink_to("../corpus")
    (project.root / "alias.py").symlink_to(project.root / "model.py")
    snapshot = record(project.root)
    project.write({"model.py": "today"})
    for _ in range(2):
        with restore(snapshot, project.root) as checkout:
            assert (checkout.root / "corpus").read_text() == "outside"
            assert (checkout.root / "alias.py").read_text() == "size = 1\n"


def test_a_machine_with_only_the_suites_folder_links_its_data(project, new_project):
    copy = new_project("copy", {".env": "KEY"}, repository=False)
    with restore(record(project.root / "perf"), copy.root) as checkout:
        assert checkout.links == {"perf/.env": copy.root / ".env"}


def test_stamps_name_the_linked_file_that_changed(project):
    project.write({"data/a": "1", "data/b": "1"})
    with restore(record(project.root / "perf"), project.root / "perf") as checkout:
        opened = [checkout.path_in_tree(Path(file)) for file in ("../data/a", "../data/b", "../model.py", "/etc/hosts")]
        linked = [path for path in opened if path and checkout.is_linked(path)]
        before = stamp(checkout.root, linked)
        project.write({"data/b": "22"})
        assert linked == ["data/a", "data/b"]
        assert changed_stamps(before, stamp(checkout.root, linked)) == ["data/b"]


def test_an_unknown_snapshot_says_how_to_share_it():
    with pytest.raises(SetupError, match="`artifacts`"):
        restore(Snapshot(tree="1" * 40), None)
