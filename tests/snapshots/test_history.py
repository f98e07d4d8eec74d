import shutil

import pytest

from pipeline.errors import SetupError
from pipeline.snapshots import (
    at_branch_tip,
    at_revision,
    bisection_steps,
    commit_link,
    commits_between,
    convert,
    diff,
    record,
)
from pipeline.snapshots.remotes import without_credentials


def outline(steps):
    return [(step.kind, *step.paths) for step in steps]


def test_steps_are_commits_and_then_uncommitted_files(project, files_of):
    project.git("remote", "add", "origin", "git@github.com:team/model.git")
    project.write({"local.yaml": "needed"})
    good = record(project.root)
    project.write({"local.yaml": None})
    first = project.commit({"model.py": "size = 2\n"}, "Grow")
    project.git("checkout", "-b", "side")
    project.commit({"a.py": "1"})
    project.commit({"b.py": "1"})
    project.git("checkout", "main")
    project.git("merge", "--no-ff", "-m", "Merge side", "side")
    project.write({"local.yaml": "needed", "a.py": None, "model.py": "size = 3\n", "z.py": ""})
    bad = record(project.root)

    grow, merge = commits_between(good, bad, project.root)
    assert (grow.subject, grow.author, grow.files) == ("Grow", "Test", ["model.py"])
    assert grow.link == f"https://github.com/team/model/commit/{first}"
    assert (merge.parent, merge.files) == (first, ["a.py", "b.py"])
    steps = bisection_steps(good, bad, project.root)
    commits = [("commit", "model.py"), ("commit", "a.py", "b.py")]
    assert outline(steps) == commits + [("uncommitted", path) for path in ("z.py", "model.py", "a.py")]
    assert files_of(steps[0].snapshot) == files_of(good) | {"model.py": b"size = 2\n"}
    assert steps[-1].snapshot == bad
    assert bisection_steps(good, bad, project.root, touching=["model.py"]) == [steps[0], steps[3]]


def test_steps_across_a_force_push_before_and_after_gc(project):
    project.commit({"dropped.py": "1"})
    good = record(project.root)
    project.git("reset", "--hard", "HEAD~1")
    assert outline(bisection_steps(good, record(project.root), project.root)) == [("rewind", "dropped.py")]
    project.commit({"model.py": "2"})
    bad = record(project.root)
    assert outline(bisection_steps(good, bad, project.root)) == [("rewind", "dropped.py"), ("commit", "model.py")]
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "--prune=now")
    assert outline(bisection_steps(good, bad, project.root)) == [("file", "model.py"), ("file", "dropped.py")]


def test_steps_without_a_repository_where_files_and_folders_swap(new_project):
    project = new_project("plain", {"a": "file", "b/inner": "1"}, repository=False)
    good = record(project.root)
    shutil.rmtree(project.root)
    project.write({"a/inner": "2", "b": "file"})
    bad = record(project.root)
    steps = bisection_steps(good, bad, project.root)
    assert outline(steps) == [("file", "a/inner"), ("file", "b")]
    assert steps[-1].snapshot == bad


def test_the_tip_of_a_branch_is_fetched_privately_with_its_submodules(project, new_project, files_of):
    library = new_project("library", {"kernel.py": "1"})
    project.git("submodule", "add", "../library", "lib")
    project.commit({})
    clone = project.clone("clone", "--recurse-submodules")
    library.commit({"kernel.py": "2"})
    project.git("submodule", "update", "--remote")
    project.git("submodule", "add", "../library", "second")
    tip = project.commit({}, "Take the new kernel")
    clone.write({"model.py": "a local edit"})
    good, before = at_revision(clone.root, "main"), clone.state()

    bad = at_branch_tip(clone.root, "main")

    assert (bad.commit, bad.dirty, bad.tree) == (tip, False, record(project.root).tree)
    assert files_of(bad)["lib/kernel.py"] == b"2"
    steps = bisection_steps(good, bad, clone.root)
    assert outline(steps) == [("commit", ".gitmodules", "lib/kernel.py", "second/kernel.py")]
    assert clone.state() == before
    with pytest.raises(SetupError, match="cannot fetch refs/heads/mian"):
        at_branch_tip(clone.root, "mian")


def test_a_revision_from_before_a_submodule_was_removed(project, new_project):
    project.git("submodule", "add", new_project("library", {"kernel.py": "1"}).root, "lib")
    project.commit({})
    old = record(project.root)
    project.git("rm", "lib")
    project.commit({})
    assert at_revision(project.root, "HEAD~1") == old


def test_without_a_remote_the_tip_is_the_local_branch(project):
    main = record(project.root)
    project.git("checkout", "-b", "side")
    project.commit({"model.py": "2"})
    assert at_branch_tip(project.root, "main") == main


def test_a_missing_revision_says_what_to_fetch(project):
    good = record(project.root)
    project.commit({"model.py": "2"})
    shallow = project.clone("shallow", "--depth=1")
    project.git("config", "uploadpack.allowFilter", "true")
    partial = project.clone("partial", "--filter=blob:none")
    before = partial.state()
    with pytest.raises(SetupError, match="git fetch origin release"):
        at_revision(project.root, "release")
    with pytest.raises(SetupError, match="git fetch --unshallow"):
        at_revision(shallow.root, "HEAD~1")
    with pytest.raises(SetupError, match="git fetch --unshallow"):
        commits_between(good, record(shallow.root), shallow.root)
    with pytest.raises(SetupError, match="git fetch --refetch"):
        at_revision(partial.root, "HEAD~1")
    assert partial.state() == before


@pytest.mark.parametrize(
    ("remote", "page"),
    [
        ("https://x:p@ss/w@github.com/a/b.git", "https://github.com/a/b/commit/c"),
        ("https://github.com/a/b?token=p@ss", "https://github.com/a/b/commit/c"),
        ("ssh://git@gitlab.example.org:2222/a/b/c.git", "https://gitlab.example.org/a/b/c/-/commit/c"),
        ("https://example.org/github/b", ""),
        ("/srv/github/b", ""),
    ],
)
def test_links_and_addresses_hold_no_credentials(remote, page):
    assert commit_link(remote, "c") == page
    assert "ss/w" not in without_credentials(remote)
    assert "token" not in without_credentials(remote)


def test_old_results_become_snapshots_that_differ_only_in_their_modules(project, files_of):
    project.commit({"perf/same.py": "x = 1\r\n", "perf/util/__init__.py": "", "config.yaml": "1"})
    latin = "# coding: latin-1\nname = 'é'\n"
    sources = {"../model.py": "size = 0\n", "same.py": "x = 1\n", "util.py": latin}
    good = convert(sources, project.root / "perf")
    project.write({"config.yaml": "2"})
    bad = convert(sources | {"../model.py": "size = 5\n"}, project.root / "perf")

    files = files_of(good)
    assert (good.converted, good.commit) == (True, "")
    assert (files["model.py"], files["perf/same.py"]) == (b"size = 0\n", b"x = 1\r\n")
    assert files["perf/util.py"] == latin.encode("latin-1")
    assert "perf/util/__init__.py" not in files
    assert [change.path for change in diff(good, bad)] == ["model.py"]
    assert outline(bisection_steps(good, bad, project.root)) == [("file", "model.py")]
