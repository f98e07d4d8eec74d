import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.errors import InputError
from pipeline.snapshots import Snapshot, at_revision, bisection_steps, diff, record, recording, restore, worktree
from pipeline.snapshots.store import Store


def test_a_clean_tree_is_its_commit(project):
    project.git("remote", "add", "origin", "https://me:hunter2@github.com/team/model.git")
    assert record(project.root / "perf") == Snapshot(
        tree=project.git("rev-parse", "HEAD^{tree}"),
        suite_folder="perf",
        commit=project.git("rev-parse", "HEAD"),
        subject="Start",
        author="Test",
        remote="https://github.com/team/model.git",
    )


def test_uncommitted_files_are_named_and_outlive_the_repository(project, files_of):
    project.write({"model.py": "size = 2\n", "new.yaml": "a: 1", "perf/nightbench.toml": None, "data/x": "ignored"})
    snapshot = record(project.root)
    shutil.rmtree(project.root)
    Store().git.run("gc", "--quiet")
    assert snapshot.dirty
    assert snapshot.uncommitted == ["model.py", "new.yaml", "perf/nightbench.toml"]
    assert files_of(snapshot) == {"model.py": b"size = 2\n", "new.yaml": b"a: 1", ".gitignore": b"data/\n*.so\n"}


def test_the_users_repository_is_untouched_whatever_git_variables_say(project, new_project, tmp_path, monkeypatch):
    other = new_project("other", {"other.py": ""})
    head = project.commit({"model.py": "size = 2\n"})
    project.write({"new.py": "", "data/x": "1", "model.py": "size = 3\n"})
    for hook in ("post-index-change", "post-checkout", "reference-transaction", "monitor"):
        project.write({f".git/hooks/{hook}": f"#!/bin/sh\ntouch {tmp_path}/hook-ran\n"})
        (project.root / ".git/hooks" / hook).chmod(0o755)
    project.git("config", "core.splitIndex", "true")
    project.git("config", "core.fsmonitor", ".git/hooks/monitor")
    for name, path in {"DIR": ".git", "WORK_TREE": "", "INDEX_FILE": ".git/index", "OBJECT_DIRECTORY": "o"}.items():
        monkeypatch.setenv(f"GIT_{name}", str(other.root / path))
    before = project.state(), other.state()

    good, bad = at_revision(project.root, "HEAD~1"), record(project.root)
    for step in bisection_steps(good, bad, project.root):
        restore(step.snapshot, project.root).close()

    assert bad.commit == head
    assert (project.state(), other.state()) == before
    assert not (tmp_path / "hook-ran").exists()


@pytest.mark.parametrize("settling_ns", [recording.SETTLING_NS, 0])
def test_an_edit_that_keeps_size_and_time_is_seen(project, monkeypatch, settling_ns):
    monkeypatch.setattr(recording, "SETTLING_NS", settling_ns)
    project.git("update-index", "--assume-unchanged", "model.py")
    file = project.root / "model.py"
    first, status = record(project.root), file.stat()
    file.write_text("size = 9\n")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    second = record(project.root)
    assert [change.path for change in diff(first, second)] == second.uncommitted == ["model.py"]


def test_an_unchanged_tree_is_not_read_again(project, monkeypatch):
    monkeypatch.setattr(recording, "SETTLING_NS", 0)
    first = record(project.root)
    monkeypatch.setattr(Store, "add", None)
    assert record(project.root) == first


def test_odd_names_links_and_modes_come_back(project):
    names = ["a b", 'quo"te', "back\\slash", "new\nline", "-dash", ":(glob)*", "naïve", os.fsdecode(b"caf\xe9")]
    project.commit({name: os.fsencode(name) for name in names})
    project.write({name: b"edited " + os.fsencode(name) for name in names})
    (project.root / "model.py").chmod(0o755)
    (project.root / "alias.py").symlink_to("model.py")
    snapshot = Snapshot.model_validate_json(record(project.root).model_dump_json())
    assert {"caf\\xe9", "model.py", "alias.py"} < set(snapshot.uncommitted)
    with restore(snapshot, project.root) as new, restore(at_revision(project.root, "HEAD"), project.root) as old:
        for name in names:
            assert (new.root / name).read_bytes() == b"edited " + (old.root / name).read_bytes()
        assert os.access(new.root / "model.py", os.X_OK)
        assert (new.root / "alias.py").resolve() == new.root / "model.py"


def test_submodules_and_nested_repositories_count(project, new_project, files_of):
    library = new_project("library", {"kernel.py": "1"})
    project.git("submodule", "add", library.root, "vendor/library")
    project.commit({})
    assert not record(project.root).dirty
    new_project("project/nested", {"tool.py": "2"})
    project.write({"vendor/library/kernel.py": "3"})
    snapshot = record(project.root)
    assert snapshot.uncommitted == ["nested/tool.py", "vendor/library/kernel.py"]
    assert files_of(snapshot).items() >= {"nested/tool.py": b"2", "vendor/library/kernel.py": b"3"}.items()
    assert files_of(at_revision(project.root, "HEAD"))["vendor/library/kernel.py"] == b"1"
    shutil.rmtree(project.root / ".git/modules")
    assert record(project.root).tree == snapshot.tree


def test_a_linked_worktree_is_recorded_as_itself(project, tmp_path):
    first = record(project.root)
    project.commit({"model.py": "later"})
    project.git("worktree", "add", "--detach", tmp_path / "linked", first.commit)
    assert record(tmp_path / "linked") == first


def test_a_sparse_checkout_is_clean(project):
    project.commit({"docs/index.md": ""})
    project.git("sparse-checkout", "set", "perf")
    assert not record(project.root).dirty


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_a_repository_of_another_user_is_read(project):
    head = project.git("rev-parse", "HEAD")
    for path in project.state():
        os.chown(path, 12345, 12345)
    assert record(project.root / "perf").commit == head


def test_a_repository_without_commits(new_project, files_of):
    project = new_project("unborn")
    assert files_of(record(project.root)) == {}
    project.write({"a.py": "1"})
    snapshot = record(project.root)
    assert (snapshot.commit, snapshot.uncommitted, files_of(snapshot)) == ("", ["a.py"], {"a.py": b"1"})


def test_a_plain_folder_leaves_out_environments_credentials_and_our_home(new_project, files_of, monkeypatch):
    left_out = ["py311/pyvenv.cfg", "py311/lib/x.py", "__pycache__/a.pyc", ".env", "keys/id_rsa", "tls.pem", "out/log"]
    files = {"a.py": "1", ".gitignore": "out"} | dict.fromkeys(left_out, "x")
    project = new_project("plain", files, repository=False)
    monkeypatch.setenv("NIGHTBENCH_HOME", str(project.root / "state [1]"))
    snapshot = record(project.root)
    assert set(files_of(snapshot)) == {"a.py", ".gitignore"}
    assert record(project.root) == snapshot


def test_a_suite_that_its_repository_ignores_is_a_plain_folder(project, files_of):
    project.write({"data/suite/bench.py": "1"})
    assert files_of(record(project.root / "data/suite")) == {"bench.py": b"1"}


def test_line_endings_and_filters_are_kept_as_a_checkout_has_them(project, files_of):
    project.git("config", "core.autocrlf", "true")
    project.git("config", "filter.case.clean", "tr A-Z a-z")
    project.git("config", "filter.case.smudge", "tr a-z A-Z")
    project.commit({".gitattributes": "*.txt filter=case\n", "a.txt": "OLD", "b.py": "old\r\n"})
    old = record(project.root)
    project.commit({"a.txt": "NEW", "b.py": "new\r\n"})
    assert not old.dirty
    assert files_of(old).items() >= {"a.txt": b"OLD", "b.py": b"old\r\n"}.items()
    assert at_revision(project.root, "HEAD~1") == old


def test_lfs_files_are_linked_at_the_right_version_without_running_lfs(project):
    def commit_weights(content):
        name = hashlib.sha256(content).hexdigest()
        project.write({f".git/lfs/objects/{name[:2]}/{name[2:4]}/{name}": content})
        pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize {len(content)}\n"
        project.commit({".gitattributes": "*.bin filter=lfs -text\n", "w.bin": pointer})
        project.write({"w.bin": content})

    commit_weights(b"old weights")
    commit_weights(b"new weights")
    project.git("config", "filter.lfs.process", "false")
    project.git("config", "filter.lfs.required", "true")
    old, new = at_revision(project.root, "HEAD~1"), record(project.root)
    assert not new.dirty
    with restore(old, project.root) as a, restore(new, project.root) as b:
        assert (a.root / "w.bin").read_bytes() == b"old weights"
        assert (b.root / "w.bin").readlink() == project.root / "w.bin"


def test_recorders_at_once_agree(project):
    with ThreadPoolExecutor(4) as pool:
        trees = {snapshot.tree for snapshot in pool.map(record, [project.root] * 4)}
    assert trees == {project.git("rev-parse", "HEAD^{tree}")}


def test_what_a_crash_leaves_does_no_harm(project, home, files_of):
    first = record(project.root)
    shutil.rmtree(home / "snapshots/files.git")
    assert files_of(record(project.root))["model.py"] == b"size = 1\n"
    next((home / "snapshots").glob("last-*")).write_text('{"tree": ')
    assert record(project.root) == first


@pytest.mark.parametrize(("limit", "value"), [("MAX_FILES", 5), ("MAX_BYTES", 1000)])
def test_a_tree_past_a_limit_is_refused_before_anything_is_stored(project, monkeypatch, limit, value):
    project.write({f"shards/{number}": "x" * (900 - number) for number in range(8)})
    monkeypatch.setattr(worktree, limit, value)
    monkeypatch.setattr(Store, "add", None)
    with pytest.raises(InputError, match=r"largest files are shards/0 \(900 B\), shards/1.*\.gitignore"):
        record(project.root)
