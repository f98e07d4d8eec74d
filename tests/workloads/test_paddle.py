import json
import subprocess
from pathlib import Path

import pytest

from pipeline.faults import Fault
from pipeline.results import same_outputs

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]  # the first one may install a framework

FAST = {"learning_rate": 0.02}  # so that a wrong gradient shows in the next loss
FIRST_BATCH = """
import numpy, sys
from pipeline.workloads.catalog import BUILTINS
from pipeline.workloads.paddle.pretrain.data import Synthetic
params = BUILTINS["paddle.pretrain"].resolve({"size": "tiny", "batch_size": 32})
numpy.savez(f"{sys.argv[1]}/batch", *Synthetic(params, 104, rank=0).global_batch(0)[:5])
"""
TRANSFORMERS_LOSS = """
import numpy, sys, torch, transformers
sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
model = transformers.BertForPreTraining(transformers.BertConfig(vocab_size=104, **sizes)).eval()
for weight in model.parameters():  # fresh biases and norms are all alike, and would hide a mix-up
    weight.data += 0.1 * torch.randn_like(weight)
model.save_pretrained(f"{sys.argv[1]}/whole")
model.save_pretrained(f"{sys.argv[1]}/partial", state_dict=dict(list(model.state_dict().items())[1:-9]))
ids, types, mask, follows, labels = map(torch.tensor, numpy.load(f"{sys.argv[1]}/batch.npz").values())
print(model(ids, mask, types, next_sentence_label=follows, labels=labels).loss.item())
"""


@pytest.mark.parametrize(
    ("workload", "base", "change"),
    [
        ("train_step", {}, {"mode": "static"}),
        ("train_step", {"model": "bert-base-uncased"}, {"mode": "static"}),
        ("train_step", {"model": "gpt2-medium-en", "batch_size": 2}, {"mode": "static"}),
        ("generate", {}, {"pipeline_parallel": 2}),
        ("pretrain", FAST, {"micro_batch": 2}),
        ("pretrain", FAST, {"recompute": True}),
        ("pretrain", FAST, {"recompute": 1}),
        ("pretrain", FAST, {"data_parallel": 2, "micro_batch": 2}),
        ("pretrain", FAST, {"data_parallel": 2, "sharding": 1}),
    ],
    ids=str,
)
def test_static_merged_and_split_runs_equal_the_plain_one(launcher, workload, base, change):
    plain, other = (launcher.outputs(f"paddle.{workload}", **base, **more) for more in ({}, change))
    assert same_outputs(plain, other, 1e-5)


@pytest.mark.parametrize(
    ("workload", "base", "change"),
    [
        ("train_step", {}, {"learning_rate": 2e-4}),
        ("generate", {}, {"seed": 1}),
        ("pretrain", FAST, {"optimizer": "adamw"}),
    ],
    ids=str,
)
def test_other_work_gives_other_outputs(launcher, workload, base, change):
    plain, other = (launcher.outputs(f"paddle.{workload}", **base, **more) for more in ({}, change))
    assert not same_outputs(plain, other, 1e-3)


@pytest.mark.parametrize(("recompute", "softmaxes"), [(1, 3), (True, 4)])
def test_recompute_runs_as_many_layers_twice_as_were_asked_for(launcher, tmp_path, recompute, softmaxes):
    with launcher.start("paddle.pretrain", recompute=recompute) as running:
        running.trace(1, tmp_path / "trace.json")
    names = [event.get("name", "") for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]]
    forward, backward = (
        sum(name.startswith(f"{op} kernel launch") for name in names) for op in ("softmax", "softmax_grad")
    )
    assert (forward, backward) == (softmaxes, 2)


@pytest.mark.parametrize(
    "params", [{}, {"data_parallel": 2, "sharding": 1, "recompute": True}], ids=["executor", "sharded"]
)
def test_a_resumed_run_repeats_its_loss_and_three_checkpoints_remain(launcher, tmp_path, params):
    saved = FAST | {"checkpoint_dir": str(tmp_path / "saved")}
    whole = launcher.run("paddle.pretrain", steps=11, checkpoint_every=2, **saved, **params)
    assert sorted(int(path.name.rpartition("step")[2]) for path in (tmp_path / "saved").iterdir()) == [6, 8, 10]
    (tmp_path / "saved/phase1-step10/progress.json").unlink()  # as if it had been killed while saving
    resumed = launcher.run("paddle.pretrain", steps=3, resume=True, **saved, **params)
    assert resumed.value("loss") == pytest.approx(whole.value("loss"), rel=1e-6)
    with pytest.raises(Fault, match="was saved with"):
        launcher.run("paddle.pretrain", resume=True, optimizer="adamw", **saved)


def test_a_configuration_file_shapes_bert_and_pads_its_vocabulary(launcher, tmp_path):
    config = {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
    (tmp_path / "bert.json").write_text(json.dumps(config | {"vocab_size": 9, "max_position_embeddings": 128}))
    params = {"config": str(tmp_path / "bert.json"), "dllogger": str(tmp_path / "log")}
    result = launcher.run("paddle.pretrain", size="full", precision="fp32", batch_size=8, **params)
    assert result.value("loss") == pytest.approx(3.47, abs=0.05)  # chance: log(16 words) + log(2)
    summary = json.loads((tmp_path / "log").read_text().splitlines()[-1].removeprefix("DLLL "))
    assert summary["data"]["final_loss"] == result.value("loss")


def test_berts_loss_is_that_of_transformers_and_a_missing_weight_is_refused(launcher, tmp_path):
    def run(workload, script):
        argv = [launcher.plan(workload).built.python, "-c", script, tmp_path]
        return subprocess.run(argv, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True).stdout

    run("paddle.generate", FIRST_BATCH)
    theirs = float(run("torch.moe", TRANSFORMERS_LOSS))
    ours = launcher.outputs("paddle.pretrain", weights=str(tmp_path / "whole"), batch_size=32)[0]
    assert ours == pytest.approx(theirs, rel=1e-5)
    with pytest.raises(Fault, match=r"has no embeddings\.word_embeddings"):
        launcher.run("paddle.pretrain", weights=str(tmp_path / "partial"))
