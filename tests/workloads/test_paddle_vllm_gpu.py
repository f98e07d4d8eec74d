import pytest

from pipeline.results import same_outputs

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(3600)]  # the first one installs a framework

FAST = {"learning_rate": 0.02}  # so that a wrong gradient shows in the next loss
ADAMW, FP16, BF16 = {"optimizer": "adamw"}, {"precision": "fp16"}, {"precision": "bf16"}
FUSED = {"fused_attention": True, "fused_gemm_epilogue": True}


@pytest.mark.parametrize(
    ("workload", "base", "change", "tolerance"),
    [
        ("paddle.train_step", {}, {"mode": "cinn"}, 1e-3),
        ("paddle.train_step", {"model": "gpt2-medium-en"}, {"mode": "cinn", "deny_cinn_ops": "erf"}, 1e-3),
        ("paddle.train_step", {}, {"precision": "tf32"}, 5e-3),
        ("paddle.train_step", {}, FP16 | {"mode": "static"}, 1e-2),
        ("paddle.generate", {}, FP16, 1e-2),
        ("paddle.generate", {}, BF16, 3e-2),
        ("paddle.generate", {}, FP16 | {"mode": "static"}, 1e-2),
        ("paddle.generate", {}, {"mode": "cinn"}, 1e-3),
        ("paddle.pretrain", FAST, FP16 | {"loss_scale": 128}, 2e-3),
        ("paddle.pretrain", FAST, FP16 | FUSED | {"loss_scale": 128, "pure_half": True}, 2e-3),
        ("paddle.pretrain", FAST, BF16 | FUSED | {"micro_batch": 2}, 1e-2),
        ("paddle.pretrain", FAST, BF16 | {"recompute": True, "pure_half": True}, 1e-2),
        ("paddle.pretrain", FAST, BF16 | FUSED | {"recompute": 1}, 1e-2),
        ("vllm.generate", FP16, {"cuda_graph": True}, 1e-2),
        ("vllm.generate", FP16, {"cuda_graph": True, "compile": True}, 1e-2),
        ("vllm.moe", FP16 | {"scope": "layer"}, {"attention": "flash"}, 1e-2),
    ],
    ids=str,
)
def test_a_faster_mode_gives_the_same_outputs(launcher, workload, base, change, tolerance):
    plain, faster = (launcher.outputs(workload, gpus=1, **base, **more) for more in ({}, change))
    assert same_outputs(plain, faster, tolerance)


@pytest.mark.parametrize(
    ("workload", "base", "change", "tolerance"),
    [
        ("paddle.generate", {}, {"tensor_parallel": 2}, 1e-4),
        ("paddle.generate", {}, {"pipeline_parallel": 2}, 1e-4),
        ("paddle.pretrain", FAST, {"data_parallel": 2}, 1e-4),
        ("paddle.pretrain", FAST, {"data_parallel": 2, "sharding": 1, "loss_scale": 128} | FP16, 2e-3),
        ("paddle.pretrain", FAST, {"data_parallel": 2, "sharding": 2, "micro_batch": 2}, 1e-4),
        ("paddle.pretrain", ADAMW, {"data_parallel": 2, "sharding": 3}, 1e-4),
        ("vllm.generate", FP16, {"tensor_parallel": 2}, 1e-2),
        ("vllm.generate", FP16, {"pipeline_parallel": 2}, 1e-2),
    ],
    ids=str,
)
def test_two_gpus_equal_one(launcher, two_gpus, workload, base, change, tolerance):
    split = launcher.outputs(workload, gpus=2, **base, **change)
    assert same_outputs(launcher.outputs(workload, gpus=1, **base), split, tolerance)


@pytest.mark.parametrize("scope", ["mlp", "layer", "model"])
def test_minicpms_fused_moe_agrees_with_a_loop_over_experts(launcher, scope):
    fused, loop = (launcher.outputs(f"{name}.moe", gpus=1, scope=scope, **FP16) for name in ("vllm", "torch"))
    assert same_outputs(fused, loop, 1e-2)


def test_tritons_products_keep_fp32(launcher):
    fused, loop = (launcher.outputs(f"{name}.moe", gpus=1, precision="fp32") for name in ("vllm", "torch"))
    assert same_outputs(fused, loop, 1e-5)


def test_a_run_sliced_over_two_gpus_resumes_to_the_same_loss(launcher, two_gpus, tmp_path):
    # At full size, as stage 3 leaves small weights whole.
    params = ADAMW | {"size": "full", "model": "bert-base-uncased", "batch_size": 8, "warmup_steps": 2}
    params |= {"gpus": 2, "data_parallel": 2, "sharding": 3, "checkpoint_dir": str(tmp_path / "saved")}
    whole = launcher.run("paddle.pretrain", steps=7, checkpoint_every=4, **params)
    resumed = launcher.run("paddle.pretrain", steps=3, resume=True, **params)
    assert resumed.value("loss") == pytest.approx(whole.value("loss"), rel=1e-3)
