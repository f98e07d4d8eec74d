import os
import random

import pytest

from pipeline.errors import SetupError
from pipeline.snapshots import fetch, record, share, sharing


@pytest.fixture
def move_to_new_machine(tmp_path, monkeypatch):
    def move(name):
        monkeypatch.setenv("NIGHTBENCH_HOME", str(tmp_path / name / "home"))
        monkeypatch.setenv("NIGHTBENCH_CACHE", str(tmp_path / name / "cache"))

    return move


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_another_machine_restores_each_night(project, tmp_path, files_of, move_to_new_machine, monkeypatch, scheme):
    monkeypatch.setattr(sharing, "MAX_CHAIN", 3)
    location, nights = f"{scheme}{tmp_path}/shared", []
    for night in range(4):
        project.write({"model.py": str(night)})
        nights.append(record(project.root))
        share(nights[-1], location)
    move_to_new_machine("second")
    for night in (2, 3, 0):
        fetch(nights[night], location)
        assert files_of(nights[night])["model.py"] == str(night).encode()


def test_only_what_is_new_is_uploaded_and_a_lost_pack_is_replaced(project, tmp_path, files_of, move_to_new_machine):
    location = str(tmp_path / "shared")
    project.write({"perf/table": random.Random(0).randbytes(100_000)})
    share(record(project.root), location)
    project.write({"perf/new.py": "2"})
    second = record(project.root)
    share(second, location)
    small, whole = sorted(tmp_path.glob("shared/*/*.pack"), key=os.path.getsize)
    assert small.stat().st_size < 1000

    whole.unlink()
    share(second, location)
    move_to_new_machine("second")
    fetch(second, location)
    assert len(files_of(second)["perf/table"]) == 100_000


def test_a_damaged_or_absent_snapshot_is_refused(project, tmp_path, move_to_new_machine):
    snapshot = record(project.root)
    share(snapshot, str(tmp_path / "shared"))
    (pack,) = tmp_path.glob("shared/*/*.pack")
    pack.write_bytes(pack.read_bytes()[:-30])
    move_to_new_machine("second")
    with pytest.raises(SetupError, match="cannot fetch snapshot"):
        fetch(snapshot, str(tmp_path / "shared"))
    with pytest.raises(SetupError, match="never shared"):
        fetch(snapshot, str(tmp_path / "elsewhere"))


def test_the_expiry_of_artifacts_takes_no_snapshot(project, tmp_path, files_of, move_to_new_machine):
    from pipeline.stages import artifacts
    from pipeline.suite import Suite

    shared, snapshot = tmp_path / "shared", record(project.root)
    share(snapshot, str(shared))
    log = shared / artifacts.OURS / "run/log"
    log.parent.mkdir(parents=True)
    log.touch()
    for file in shared.rglob("*"):
        os.utime(file, (0, 0))
    artifacts.close(Suite.model_construct(artifacts=str(shared)), "tonight")
    assert not log.exists()
    move_to_new_machine("second")
    fetch(snapshot, str(shared))
    assert "model.py" in files_of(snapshot)
