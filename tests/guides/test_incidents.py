"""docs/incidents.md, on the morning after a commit made `train` slower."""

import re
from datetime import timedelta

import pytest

from pipeline.results import now
from pipeline.store import connect
from tests.guides.following import Guide, Shell

pytestmark = pytest.mark.long

SUITE = """
[cases.train]
workload = "bench.py:train"
min_change = "10%"  # tests share their machine
tune = false
"""
BENCH = "import time\n\ndef train():\n    return lambda: time.sleep({seconds})\n"
CULPRIT = "Check each batch twice"


@pytest.fixture
def project(tmp_path, new_database):
    """A repository with a good night at its tag, and a bad one two commits later."""
    shell = Shell(tmp_path / "project")
    shell.exported["NIGHTBENCH_DATABASE_URL"] = new_database()
    shell.write(".gitignore", "__pycache__/\n")
    shell.write("nightbench.toml", SUITE)
    shell.write("bench.py", BENCH.format(seconds=0.02))
    shell.run("git init --quiet --initial-branch main")
    shell.commit("Add the suite")
    shell.run("git tag v2.3.0 && nightbench run")

    shell.write("bench.py", BENCH.format(seconds=0.03))
    shell.commit(CULPRIT)
    shell.write("README", "A model.")
    shell.commit("Say what this is")
    shell.run("nightbench run", status=1)
    return shell


def copy_of(database, server):
    """Return the URL of a copy of a database."""
    original = database.rpartition("/")[2]
    with connect(server, migrate=False) as admin:
        [number] = admin.column("SELECT count(*) FROM pg_database")
        admin.execute(f"CREATE DATABASE {original}_{number} TEMPLATE {original}")
    return f"{database}_{number}"


def test_an_incident_is_read_and_ended_in_each_way(project, server):
    def incident():
        [only] = project.run("nightbench incidents --all --json").json["incidents"]
        return only

    next_week = (now() + timedelta(weeks=1)).date()
    stand_ins = {"20270114-020003-5d41e7b8": incident()["first_bad_run"], "2027-03-01": next_week}
    guide = Guide("incidents.md", project, stand_ins)

    listed = guide.run("nightbench incidents").out
    assert labels(listed) == labels(guide.block("text"))
    guide.run("nightbench incidents acknowledge")
    assert incident()["state"] == "acknowledged"

    assert "software" in guide.run("nightbench sql").out
    project.run(incident()["explanation"]["reproduce"], status=1)
    assert CULPRIT in guide.run("nightbench bisect").out

    # The ways to end it are alternatives, so each starts from a copy of this morning's store.
    morning = project.exported["NIGHTBENCH_DATABASE_URL"]

    def back_to_the_morning():
        project.exported["NIGHTBENCH_DATABASE_URL"] = copy_of(morning, server)
        project.run("git restore .")

    back_to_the_morning()
    project.write("bench.py", BENCH.format(seconds=0.018))
    guide.run("nightbench compare")
    guide.run("nightbench run")
    assert incident()["state"] == "recovered"

    back_to_the_morning()
    guide.run("nightbench incidents accept")
    assert incident()["state"] == "accepted"

    back_to_the_morning()
    guide.run("nightbench exclude")
    assert incident()["state"] == "withdrawn"

    back_to_the_morning()
    project.write("nightbench.toml", SUITE + guide.block("toml"))
    assert "muted" in project.run("nightbench run").out
    assert incident()["state"] == "acknowledged"
    guide.assert_followed_to_the_end()


def labels(listing):
    """What the lines of a listing begin with. The rest of them differs from run to run."""
    return re.findall(r"^(Incident .*|  [A-Z][a-z ]+:)", listing, re.M)
