import json

import pytest

from pipeline.faults import Fault
from pipeline.results import same_outputs

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]  # the first one may install a framework


@pytest.mark.parametrize(
    ("workload", "base", "change", "tolerance"),
    [
        ("train_step", {}, {"compile": True}, 1e-4),
        ("train_step", {"model": "gpt2-medium-en"}, {"fused_attention": True, "fused_optimizer": True}, 1e-4),
        ("train_step", {"model": "bert-base-uncased"}, {"precision": "bf16"}, 3e-2),
        ("train_step", {}, {"precision": "fp16"}, 1e-2),
        ("generate", {}, {"static_cache": True}, 1e-5),
        ("generate", {}, {"tensor_parallel": 2}, 1e-5),
        ("moe", {}, {"kernel": "grouped"}, 1e-5),
        ("moe", {"seq_len": 2}, {"kernel": "sorted"}, 1e-5),  # some experts get no token
        ("moe", {"scope": "layer"}, {"kernel": "grouped", "attention": "flash"}, 1e-5),
        ("moe", {"scope": "model"}, {"kernel": "grouped", "precision": "bf16"}, 3e-2),
        ("pretrain", {}, {"micro_batch": 2}, 1e-5),
        ("pretrain", {}, {"recompute": True, "fused_gemm_epilogue": False}, 1e-5),
        ("pretrain", {}, {"recompute": 1}, 1e-5),
        ("pretrain", {}, {"masked_only": True, "fused_attention": True, "fused_optimizer": True}, 1e-5),
        ("pretrain", {"optimizer": "adamw"}, {"precision": "fp16", "pure_half": True}, 1e-3),
        ("pretrain", {}, {"data_parallel": 2, "micro_batch": 2}, 1e-5),
        ("pretrain", {}, {"data_parallel": 2, "sharding": 1}, 1e-5),
        ("pretrain", {}, {"data_parallel": 2, "sharding": 2, "micro_batch": 2}, 1e-5),
        ("pretrain", {}, {"data_parallel": 2, "sharding": 3, "precision": "fp16", "pure_half": True}, 1e-3),
    ],
    ids=str,
)
def test_another_way_of_doing_the_same_work_gives_the_same_outputs(launcher, workload, base, change, tolerance):
    name = f"torch.{workload}"
    assert same_outputs(launcher.outputs(name, **base), launcher.outputs(name, **base, **change), tolerance)


@pytest.mark.parametrize(
    ("workload", "change"),
    [
        ("train_step", {"weight_decay": 30}),
        ("generate", {"seed": 1}),
        ("moe", {"top_k": 1}),
        ("pretrain", {"optimizer": "adamw"}),
    ],
    ids=str,
)
def test_other_work_shows_in_the_outputs_even_at_the_tolerance_of_bf16(launcher, workload, change):
    name = f"torch.{workload}"
    assert not same_outputs(launcher.outputs(name), launcher.outputs(name, **change), 3e-2)


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"cuda_graph": True}, "needs a GPU"),
        ({"fused_attention": True}, "no fused attention kernel"),
        ({"compile": True, "env": {"TORCH_COMPILE_DISABLE": "1"}}, "switched off"),
    ],
    ids=["graph", "attention", "compile"],
)
def test_a_label_that_would_be_false_is_refused(launcher, params, reason):
    with pytest.raises(Fault, match=reason) as refusal:
        launcher.run("torch.train_step", **params)
    assert refusal.value.state == "unsupported"


def test_recompute_runs_as_many_layers_twice_as_were_asked_for(launcher, tmp_path):
    def softmaxes(recompute):
        with launcher.start("torch.pretrain", recompute=recompute) as running:
            running.trace(1, tmp_path / "trace.json")
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        steps_in_trace = 2  # The one that was asked for, and the labelled one.
        return sum(event.get("name") == "aten::_softmax" for event in events) / steps_in_trace

    assert [softmaxes(recompute) for recompute in (False, 1, True)] == [2, 3, 4]


@pytest.mark.parametrize(
    "params",
    [{"precision": "fp16", "pure_half": True}, {"data_parallel": 2, "sharding": 3}],
    ids=["pure fp16", "sharded"],
)
def test_a_resumed_run_repeats_its_loss_and_three_checkpoints_remain(launcher, tmp_path, params):
    params = params | {"checkpoint_dir": str(tmp_path / "saved"), "optimizer": "adamw"}
    whole = launcher.run("torch.pretrain", steps=14, checkpoint_every=3, **params)
    assert {path.name for path in (tmp_path / "saved").iterdir()} == {f"phase1-step{step}" for step in (6, 9, 12)}
    resumed = launcher.run("torch.pretrain", steps=2, resume=True, **params)
    assert resumed.value("loss") == whole.value("loss")
    assert resumed.value("learning_rate") == whole.value("learning_rate")
    assert whole.value("checkpoint_save_time") > 0 < resumed.value("checkpoint_restore_time")
    with pytest.raises(Fault, match="saved with another"):
        launcher.run("torch.pretrain", resume=True, checkpoint_dir=params["checkpoint_dir"])


def test_a_configuration_file_shapes_bert_and_the_log_can_be_imported(launcher, nightbench, tmp_path):
    sizes = {"num_hidden_layers": 1, "hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64}
    config = sizes | {"vocab_size": 97, "max_position_embeddings": 128, "hidden_act": "relu"}
    (tmp_path / "bert.json").write_text(json.dumps(config), "utf-8-sig")
    files = {"config": str(tmp_path / "bert.json"), "dllogger": str(tmp_path / "log.json")}
    result = launcher.run("torch.pretrain", size="full", precision="fp32", batch_size=8, **files)
    assert result.value("loss") == pytest.approx(5.34, abs=0.1)  # chance: log(104 words) + log(2)
    imported = nightbench("import", "log.json", "--json").json["results"]
    assert pytest.approx(result.value("sequences_per_second")) in [row["value"] for row in imported]


@pytest.mark.parametrize("part", ["bert", "lamb", "minicpm", "sampling"])
def test_our_own_arithmetic_agrees_with_a_reference(references, part):
    ours, theirs = references[part]
    assert ours == pytest.approx(theirs, abs=0.01 if part == "sampling" else 2e-5)
