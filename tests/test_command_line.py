"""What holds for every command: its help, and exit statuses that never read as a regression by accident."""

import os
import subprocess
import sys

import pytest

from pipeline import cli


def test_help_begins_with_what_a_new_user_needs(nightbench):
    listed = nightbench("-h").out.partition("Commands:\n")[2].partition("\n\n")[0].splitlines()
    assert not [line for line in listed if line.endswith("...")]
    assert [line.split()[0] for line in listed if line[2] != " "][:3] == ["init", "doctor", "run"]


def test_help_imports_no_heavy_library():
    script = "import sys; from pipeline.cli import build_app; build_app(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pydantic", "numpy", "psycopg2", "airflow"} & set(loaded)


@pytest.mark.parametrize("words", [["--help"], ["init"], ["init", "--json"], ["database", "schema"]])
def test_a_closed_pipe_is_no_regression_and_no_traceback(tmp_path, words):
    reader, writer = os.pipe()
    os.close(reader)
    argv = [sys.executable, "-m", "pipeline", *words]
    done = subprocess.run(argv, cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.parametrize(("error", "status"), [("EOFError", 3), ("KeyError", 3), ("KeyboardInterrupt", 130)])
def test_an_error_or_an_interrupt_is_no_regression(tmp_path, error, status):
    script = f"import shutil, {cli.__name__} as cli\ndef fail(*_): raise {error}\nshutil.copyfile = fail\ncli.main()"
    assert (
        subprocess.run([sys.executable, "-c", script, "init"], cwd=tmp_path, capture_output=True).returncode == status
    )


@pytest.mark.parametrize("words", [["init"], ["report", "--out"], ["demo", "--out"], ["database", "backup"]])
def test_a_place_that_cannot_be_written_is_wrong_input(nightbench, tmp_path, words):
    (tmp_path / "file").touch()
    reply = nightbench(*words, "file/below")
    assert (reply.status, reply.err.startswith("error: cannot write in file")) == (2, True)


def test_a_home_that_cannot_be_made_is_named_with_its_variable(nightbench, home):
    home.touch()
    reply = nightbench("incidents")
    assert (reply.status, "set NIGHTBENCH_HOME" in reply.err) == (3, True)


def test_mistakes_at_the_store_say_what_to_do(db, nightbench, tmp_path):
    (tmp_path / "export.jsonl").write_text("{}")
    for words, advice in {
        ("sql", "DELETE FROM verdicts"): "Give one SELECT",
        ("sql", "SELECT * FROM verdict"): "lists the views",
        ("database", "restore", "export.jsonl"): "nightbench import",
    }.items():
        reply = nightbench(*words)
        assert (reply.status, advice in reply.err) == (2, True)
