import json
from types import SimpleNamespace

import pytest

from pipeline.worker.contract import Context
from pipeline.workloads import batches, reports
from pipeline.workloads.batches import Progress, TimedLoader
from pipeline.workloads.catalog import BUILTINS
from pipeline.workloads.checkpoints import Checkpoints


def test_the_moe_line_is_the_one_that_scripts_print(tmp_path):
    path = tmp_path / "new" / "moe.csv"
    params = BUILTINS["torch.moe"].resolve({"export": str(path), "scope": "layer", "attention": "flash"})
    for _ in range(2):
        reports.export_moe(params, "torch", [0.005, 0.0075])
    assert path.read_text() == 2 * "MiniCPM,layer,torch,2,1,4096,4096,11008,8,12.5000,flash_attention_2\n"


def test_generation_splits_its_latency_at_the_first_token():
    readings = reports.generation(BUILTINS["torch.generate"].resolve({"new_tokens": 11}), [2.0], [0.5])
    assert {name: reading.value for name, reading in readings.items()} == {
        "latency": 2,
        "queries_per_second": 2,
        "tokens_per_second": 22,
        "time_to_first_token": 0.5,
        "time_between_tokens": 0.15,
    }


def test_the_dllogger_file_has_the_timed_steps_and_a_summary(tmp_path):
    params = BUILTINS["torch.pretrain"].resolve({"dllogger": str(tmp_path / "log.json")})
    reports.pretraining(
        params, [0.5, 0.5], reports.TrainingLog([9.0, 8.0, 7.0], last_step=65, steps_per_epoch=64, data_wait=0)
    )
    records = [json.loads(line.removeprefix("DLLL ")) for line in (tmp_path / "log.json").read_text().splitlines()]
    assert [(record["step"], record["data"]["loss"]) for record in records[1:-1]] == [([0, 64], 8), ([1, 65], 7)]
    assert records[-1]["data"] == {"training_sequences_per_second": 512, "final_loss": 7, "raw_train_time": 1}


@pytest.fixture
def checkpoints(tmp_path):
    def make(**declared):
        params = BUILTINS["torch.pretrain"].resolve({"checkpoint_every": 2, "checkpoint_dir": str(tmp_path)} | declared)
        return Checkpoints(params, Context(tmp_path), barrier=lambda: None, steps_per_epoch=64)

    return make


def test_the_newest_three_checkpoints_remain_and_nothing_else_is_touched(checkpoints, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/progress.json").write_text("{}")
    for step in range(1, 13):
        checkpoints().save_if_due(step, lambda folder: None)
    assert {path.name for path in tmp_path.iterdir()} == {"mine", "phase1-step8", "phase1-step10", "phase1-step12"}
    progress = json.loads((tmp_path / "phase1-step12/progress.json").read_text())
    assert progress == {"epoch": 0, "step": 12, "phase": 1, "sequences": 12 * 256}


def test_a_checkpoint_that_was_cut_short_is_not_resumed(checkpoints):
    with pytest.raises(ValueError, match="no finished checkpoint"):
        checkpoints(resume=True).resume(print)
    checkpoints().save_if_due(2, lambda folder: None)
    with pytest.raises(ZeroDivisionError):
        checkpoints().save_if_due(4, lambda folder: 1 / 0)
    assert checkpoints(resume=True).resume(print).steps == 2


def test_the_place_in_the_data_survives_a_change_of_batch_size(checkpoints):
    checkpoints(batch_size=8).save_if_due(2, lambda folder: None)
    larger = checkpoints(batch_size=32, resume=True)
    assert larger.resume(print) == Progress(steps=2, sequences=16)
    larger.save_if_due(4, lambda folder: None)
    assert checkpoints(resume=True).resume(print) == Progress(steps=4, sequences=16 + 2 * 32)


def test_a_checkpoint_that_does_not_count_its_sequences_resumes(checkpoints, tmp_path):
    (tmp_path / "phase1-step6").mkdir()
    (tmp_path / "phase1-step6/progress.json").write_text('{"epoch": 0, "step": 6, "phase": 1}')
    assert checkpoints(resume=True).resume(print) == Progress(steps=6, sequences=6 * 256)


def test_data_wait_is_the_mean_over_the_timed_steps_with_their_stalls(monkeypatch):
    clock = iter([0, 9, 10, 10, 20, 20, 30, 33])
    monkeypatch.setattr(batches, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    loader = TimedLoader(iter("abcd"))
    assert [loader.next_batch() for _ in range(4)] == list("abcd")
    assert loader.mean_wait(3) == 1


def test_the_second_phase_starts_from_the_first_ones_weights_at_step_zero(checkpoints):
    read = []
    checkpoints().save_if_due(2, lambda folder: None)
    assert checkpoints(resume=True, phase=2).resume(read.append) == Progress(0, 0)
    assert [folder.name for folder in read] == ["phase1-step2"]
