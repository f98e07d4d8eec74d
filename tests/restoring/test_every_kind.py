"""Whatever the kind of case, of installation and of change, `compare` says slower and a night names the change."""

import shlex

import pytest

pytestmark = pytest.mark.long

SUITE = "--suite=perf/nightbench.toml"
# Every kind of case meets every installation, and every change is made in two of them.
TABLE = [
    ("function", "none", "suite", "so that EXTRA went from 1 to 30"),
    ("function", "editable", "yaml", "changed src/pace/settings.yaml"),
    ("function", "listed", "requirements", "changed requirements.txt, so that part went from 1.0 to 2.0"),
    ("function", "copy", "uncommitted", "src/pace/__init__.py was edited and not committed"),
    ("function", "source", "submodule", "changed vendor/ms"),
    ("command", "none", "uncommitted", "perf/pace/__init__.py was edited and not committed"),
    ("command", "editable", "python", "changed src/pace/__init__.py"),
    ("command", "copy", "yaml", "changed src/pace/settings.yaml"),
    ("command", "source", "requirements", "so that part went from 1.0 to 2.0"),
    ("service", "none", "submodule", "changed vendor/ms"),
    ("service", "editable", "python", "changed src/pace/__init__.py"),
    ("service", "copy", "suite", "the case's `service` went from"),
    ("service", "source", "python", "changed src/pace/__init__.py"),
]


@pytest.fixture
def night(db, command, monkeypatch):
    monkeypatch.setattr("pipeline.validate.Gate.write_docs", lambda *_: None)
    monkeypatch.setattr("pipeline.cli.night._report", lambda: None)
    return lambda: command("run", SUITE, "--no-tune", "--json")


@pytest.mark.parametrize(("kind", "installation", "change", "clause"), TABLE, ids=["-".join(r[:3]) for r in TABLE])
def test_the_change_is_found_and_named(planted, command, night, kind, installation, change, clause):
    project = planted(kind, installation)
    assert night().status == 0
    project.git("checkout", "-b", "work")
    project.commit({"README.md": "Words."}, "Write a README")
    commit = project.slow_down(change)

    before = project.state()
    check = command("compare", SUITE, "-a", "revision=main")
    assert (check.status, "B is slower" in check.out) == (1, True), check.out
    assert project.state() == before

    project.git("branch", "--force", "main")
    before = project.state()
    slow = night()
    assert slow.status == 1, slow.out
    assert project.state() == before
    [incident] = slow.json["incidents"]
    culprit = incident["explanation"]["culprit"]
    assert clause in incident["summary"]
    assert (culprit["checked"], culprit["commit"]) == (True, commit or "")
    if commit:
        assert f'commit {commit[:10]} ("Slow down") by Test' in incident["summary"]


def test_a_reproduce_command_works_on_another_machine(planted, command, night, tmp_path, monkeypatch):
    project = planted("command", "none")
    project.suite.write_text(f'artifacts = "{tmp_path}/shared"\n{project.suite.read_text()}')
    project.commit({})
    night()
    project.slow_down("uncommitted")
    [incident] = night().json["incidents"]
    found = incident["explanation"]
    assert str(tmp_path) not in found["reproduce"]

    monkeypatch.chdir(project.clone("elsewhere", "--recurse-submodules").root)
    for name in ("NIGHTBENCH_HOME", "NIGHTBENCH_CACHE"):
        monkeypatch.setenv(name, str(tmp_path / f"other-{name}"))
    project.root.rename(tmp_path / "gone")
    _, verb, *words = shlex.split(found["reproduce"])
    assert command(verb, "--json", *words).json["culprit"] == found["culprit"]
