import os
import time

import fsspec
import pytest

from pipeline.results import Comparison, Result
from pipeline.stages import artifacts
from pipeline.suite import load_suite
from tests import story


@pytest.fixture
def suite_with(tmp_path):
    def make(location):
        story.write(tmp_path, suite=f'artifacts = "{location}"\nkeep_artifacts = "2d"\n{story.SUITE}')
        return load_suite(tmp_path / "nightbench.toml")

    return make


def written(path, days_ago=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(path.name)
    os.utime(path, (time.time() - days_ago * 86400,) * 2)
    return path


def test_files_named_anywhere_in_a_document_go_to_object_storage(suite_with, home, tmp_path):
    log, elsewhere = written(home / "artifacts/run/a[b=1].log"), written(tmp_path / "private.txt")
    result = Result(case="mine", artifacts={"log": str(log)}, reason=str(elsewhere))
    kept = artifacts.keep(suite_with("memory://bucket/perf"), Comparison(verdict="same", a=result, b=result))
    assert kept.b.artifacts["log"].startswith("memory://")
    with fsspec.open(kept.b.artifacts["log"], expand=False) as copy:
        assert copy.read() == b"a[b=1].log"
    assert kept.b.but(artifacts=result.artifacts) == result


def test_a_location_that_is_out_of_order_loses_no_result(suite_with, home, caplog):
    result = Result(case="mine", artifacts={"log": str(written(home / "artifacts/run/a.log"))})
    assert artifacts.keep(suite_with("nowhere://bucket"), result) == result
    assert "could not be uploaded" in caplog.text


def test_only_our_old_runs_expire_here_and_there(suite_with, home, tmp_path):
    there = tmp_path / "shared" / artifacts.OURS
    old = [written(root / "old/a.log", days_ago=3) for root in (there, home / "artifacts")]
    stay = [written(tmp_path / "shared/theirs/model.pt", days_ago=900)]
    for root in (there, home / "artifacts"):
        stay += [written(root / "cleared/first.log", days_ago=3), written(root / "cleared/second.log", days_ago=1)]
    written(home / "artifacts/tonight/data-docs/static/index.html")

    artifacts.close(suite_with("shared"), "tonight")
    assert not any(file.parent.exists() for file in old)
    assert all(file.exists() for file in [*stay, there / "tonight/data-docs/static/index.html"])


def test_a_night_without_a_scheduler_uploads_too(db, nightbench, tmp_path):
    story.write(tmp_path, suite='artifacts = "shared"\n' + story.CRASHING_CASE)
    folder = tmp_path / "shared" / artifacts.OURS / nightbench("run", "--json").json["run"]
    [log] = folder.glob("*.log")
    assert db.column("SELECT document #>> '{artifacts,log}' FROM result") == [str(log)]
    assert "the data set is gone" in log.read_text()
    assert (folder / "data-docs/index.html").exists()
