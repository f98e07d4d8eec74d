"""A case that is renamed together with its file keeps its baseline."""

import pytest

from pipeline import snapshots
from pipeline.incidents.succession import after_renames, predecessor
from pipeline.results import Software
from pipeline.stages import loading, planning, successors, validation
from pipeline.store.successions import KnownCase
from pipeline.suite import load_suite

TEXT = "".join(f"LAYER_{number} = {number}\n" for number in range(20))


def known(*runs):
    return [KnownCase(what, "local", what, {}) for what in runs]


@pytest.mark.parametrize(
    ("gone", "new", "followed"),
    [
        (["old.py:a", "old.py:b"], ["new.py:b", "new.py:c", "new.py:d"], ["old.py:b", None, None]),
        (["./old.py:a"], ["new.py:b", "other.py:a"], ["./old.py:a", None]),
        (["old.py:a", "old.py:b"], ["new.py:c"], [None]),
        (["python old.py --fast"], ["python new.py --fast"], ["python old.py --fast"]),
    ],
)
def test_a_case_follows_the_one_that_ran_its_file_where_that_is_beyond_doubt(gone, new, followed):
    renamed = after_renames(known(*gone), known(*new), {"old.py": "new.py"})
    found = [predecessor(case, renamed) for case in known(*new)]
    assert [old and old.name for old in found] == followed


@pytest.mark.parametrize(("text", "is_followed"), [(TEXT + "EXTRA = 1\n", True), ("another = 'model'\n", False)])
def test_a_file_counts_as_renamed_only_if_most_of_it_is_kept(nights, db, tmp_path, text, is_followed):
    folder = tmp_path / "project"
    folder.mkdir()

    def write(name, content):
        (folder / f"{name}.py").write_text(content)
        (folder / "nightbench.toml").write_text(f'[cases.{name}]\nworkload = "{name}.py:{name}"\n')
        return load_suite(folder / "nightbench.toml")

    suite = write("old", TEXT)
    run = planning.plan(suite, suite.cases).run
    software = Software(files=snapshots.record(folder))
    loading.load([nights.result(run, "old", 0.1, workload="old.py:old", software=software)])
    validation.find_suspects(suite, run)

    (folder / "old.py").unlink()
    found = successors.find(db, write("new", text), tip=None)
    assert found == ({("new", "local"): ("old", "local")} if is_followed else {})
