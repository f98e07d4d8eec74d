"""The snapshots that a store needs outlast pruning, and come along in a backup."""

import json
import time
import zipfile

import pytest

from pipeline import snapshots
from pipeline.errors import InputError
from pipeline.results import MeasuredAlone, Software, Unpaired
from pipeline.snapshots.store import DAY, Store
from pipeline.stages import backups, pruning
from pipeline.store import connect


@pytest.fixture
def run_on(nights, tmp_path):
    """Runs a night on files that hold this text, and returns their tree."""

    def run(text, why):
        (tmp_path / "project").mkdir(exist_ok=True)
        (tmp_path / "project/bench.py").write_text(text)
        files = snapshots.record(tmp_path / "project")
        nights.run(software=Software(files=files), alone=MeasuredAlone(why=why, sentence=""))
        return files.tree

    return run


def test_a_baseline_outlasts_other_snapshots(nights, run_on, tmp_path):
    nights.write("a", top=f'artifacts = "{tmp_path}/shared"')
    trees = [run_on("first", Unpaired.NO_BASELINE), run_on("second", Unpaired.OUT_OF_TIME)]
    pruning.prune_snapshots(nights.suite)
    [needed] = tmp_path.glob("shared/*/needed-*")
    assert json.loads(needed.read_text()) == sorted(trees)
    assert Store().delete_expired(time.time() + 100 * DAY)
    assert Store().present(trees) == trees[:1]


def test_a_backup_brings_the_baselines_to_a_new_home(db, run_on, new_database, tmp_path, monkeypatch):
    baseline, file = run_on("first", Unpaired.NO_BASELINE), tmp_path / "store.dump"
    backups.back_up(db, file)
    assert file.stat().st_mode & 0o077 == 0
    with zipfile.ZipFile(file) as archive:
        pack = archive.read("snapshots.pack")
    damaged = tmp_path / "damaged.dump"
    damaged.write_bytes(file.read_bytes().replace(pack, pack[::-1]))

    monkeypatch.setenv("NIGHTBENCH_HOME", str(tmp_path / "new-home"))
    with connect(new_database(), migrate=False) as empty:
        with pytest.raises(InputError, match="are damaged"):
            backups.restore(empty, damaged)
        backups.restore(empty, file)
        assert len(empty.rows("SELECT FROM standing")) == 1
    assert Store().git.run("cat-file", "blob", f"{baseline}:bench.py") == b"first"
