import pytest

from pipeline.faults import Fault
from pipeline.results import same_outputs

pytestmark = pytest.mark.gpu

GRAPH = {"cuda_graph": True}
FUSED = {"fused_attention": True, "fused_optimizer": True}


@pytest.mark.parametrize(
    ("workload", "base", "change", "tolerance"),
    [
        ("train_step", {}, GRAPH, 1e-4),
        ("train_step", {"model": "gpt2-medium-en"}, GRAPH | {"precision": "tf32"}, 5e-3),
        ("train_step", {"model": "gpt2-medium-en"}, GRAPH | FUSED | {"precision": "fp16"}, 1e-2),
        ("generate", {}, GRAPH, 1e-4),
        ("moe", {"scope": "model"}, GRAPH | {"kernel": "grouped", "precision": "bf16", "attention": "flash"}, 3e-2),
        ("pretrain", {}, GRAPH | {"micro_batch": 4, "recompute": True}, 1e-4),
        ("pretrain", {}, GRAPH | FUSED | {"precision": "fp16", "pure_half": True, "masked_only": True}, 1e-2),
    ],
    ids=str,
)
def test_a_captured_step_gives_the_outputs_of_an_eager_one(launcher, workload, base, change, tolerance):
    eager, captured = (launcher.outputs(f"torch.{workload}", gpus=1, **base, **more) for more in ({}, change))
    assert same_outputs(eager, captured, tolerance)


def test_autotuned_kernels_give_the_outputs_of_eager_ones(launcher):
    autotuned = launcher.outputs("torch.moe", gpus=1, kernel="sorted", scope="layer", compile=True, max_autotune=True)
    assert same_outputs(launcher.outputs("torch.moe", gpus=1, scope="layer"), autotuned, 1e-4)


def test_a_captured_run_resumes_to_the_same_loss(launcher, tmp_path):
    params = GRAPH | {"gpus": 1, "checkpoint_dir": str(tmp_path), "optimizer": "adamw"}
    whole = launcher.run("torch.pretrain", steps=7, checkpoint_every=4, **params)
    resumed = launcher.run("torch.pretrain", steps=3, resume=True, **params)
    assert resumed.value("loss") == pytest.approx(whole.value("loss"), rel=1e-5)


def test_tf32_that_a_variable_switches_off_is_refused(launcher):
    with pytest.raises(Fault, match="run in fp32 here"):
        launcher.run("torch.moe", gpus=1, precision="tf32", env={"NVIDIA_TF32_OVERRIDE": "0"})


@pytest.mark.parametrize(
    ("workload", "change"),
    [
        ("generate", {"tensor_parallel": 2}),
        *(("pretrain", {"data_parallel": 2, "sharding": stage}) for stage in range(4)),
    ],
    ids=str,
)
def test_two_ranks_on_nccl_equal_one(launcher, two_gpus, workload, change):
    name = f"torch.{workload}"
    assert same_outputs(launcher.outputs(name, gpus=1), launcher.outputs(name, gpus=2, **change), 1e-4)
