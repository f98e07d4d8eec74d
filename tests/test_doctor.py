import pytest

from pipeline.doctor import examine
from pipeline.results import Hardware


def test_the_starter_suite_is_healthy_and_is_never_written_over(db, nightbench, tmp_path):
    assert nightbench("init").status == 0
    assert nightbench("doctor").status == 0
    (tmp_path / "bench.py").write_text("mine")
    assert nightbench("init").status == 2
    assert (tmp_path / "bench.py").read_text() == "mine"


def test_each_fault_is_named_with_its_mend(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_DATABASE_URL", f"postgresql:///none?host={tmp_path}")
    (tmp_path / "bench.py").write_text("def train(batch_size): ...")
    (tmp_path / "suite.toml").write_text(
        """
        notify = "json://127.0.0.1/${UNSET_TOKEN}"
        environments.mine.python = "venv/bin/python"
        cases.file.workload = "nowhere.py:train"
        cases.function.workload = "bench.py:trian"
        cases.parameter = { workload = "bench.py:train", params = { batchsize = 1 }, environment = "mine" }
        cases.program = { command = ["no-such-program"], notify = ["json://127.0.0.1/${UNSET_TOO}"] }
        checkout.branch = "main"
        """
    )
    faults = {check.subject: check for check in examine(tmp_path / "suite.toml") if check.state == "fault"}
    cases = {f"case {name}" for name in ("file", "function", "parameter", "program")}
    targets = {"notification target 1", "notification target 1 of program"}
    assert faults.keys() == cases | targets | {"checkout", "environment mine", "database"}
    assert faults["case function"].mend == "did you mean 'train'?"
    assert faults["case parameter"].mend == "did you mean 'batch_size'?"
    assert faults["notification target 1"].found == "UNSET_TOKEN is not set"


@pytest.mark.parametrize(
    ("workload", "driver", "faults"),
    [("vllm.generate", "570.86.15", 1), ("vllm.generate", "580.65.06", 0), ("torch.train_step", "570.86.15", 0)],
)
def test_vllm_needs_a_recent_driver(db, tmp_path, monkeypatch, workload, driver, faults):
    monkeypatch.setattr("pipeline.gpus.discovery.visible", lambda: ["a card"])
    monkeypatch.setattr("pipeline.gpus.discovery.hardware", lambda _: Hardware(model="GPU", driver=driver))
    monkeypatch.setattr("pipeline.gpus.telemetry.neighbour", lambda _: "")
    (tmp_path / "suite.toml").write_text(f'cases.a.workload = "{workload}"')
    found = [check.state for check in examine(tmp_path / "suite.toml") if "driver 580" in check.found]
    assert found == ["fault"] * faults
