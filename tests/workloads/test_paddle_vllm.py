"""What Paddle and vLLM are both held to."""

from dataclasses import fields
from pathlib import Path

import pytest

from pipeline.faults import Fault
from pipeline.suite import load_suite
from pipeline.workloads import params as shared
from pipeline.workloads.catalog import BUILTINS


@pytest.mark.parametrize(
    ("workload", "declared", "message"),
    [
        ("paddle.train_step", {"compile": True}, "compile: .*use mode"),
        ("paddle.train_step", {"deny_cinn_ops": "gelu"}, "deny_cinn_ops: needs mode"),
        ("paddle.pretrain", {"data_parallel": 2, "sharding": 3}, "sharding: .*LAMB"),
        ("paddle.pretrain", {"precision": "fp32", "fused_attention": True}, "fused_attention: needs precision"),
        ("paddle.generate", {"mode": "static", "pipeline_parallel": 2}, "mode: only one rank"),
        ("vllm.generate", {"pipeline_parallel": 2, "micro_batch": 1}, "micro_batch: .*scheduler"),
        ("vllm.moe", {"kernel": "loop"}, "kernel: .*torch.moe"),
    ],
)
def test_a_parameter_that_cannot_be_honoured_is_refused(workload, declared, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        BUILTINS[workload].resolve(declared)


@pytest.mark.parametrize(
    ("workload", "params", "reason"),
    [
        ("paddle.train_step", {"mode": "cinn"}, "CINN"),
        ("paddle.train_step", {"precision": "bf16"}, "bf16"),
        ("paddle.generate", {"tensor_parallel": 2}, "tensor parallelism"),
        ("paddle.pretrain", {"data_parallel": 2, "sharding": 2}, "stage 2"),
        ("paddle.pretrain", {"fused_gemm_epilogue": True}, "fused_gemm_epilogue"),
        ("vllm.generate", {}, "vLLM"),
        ("vllm.generate", {"cpu_build": True, "pipeline_parallel": 2}, "pipeline"),
        ("vllm.generate", {"cpu_build": True, "cuda_graph": True}, "CUDA graph"),
        ("vllm.moe", {"cpu_build": True, "scope": "layer", "precision": "bf16", "attention": "flash"}, "flash"),
    ],
)
def test_what_needs_a_gpu_is_unsupported_before_anything_is_installed(launcher, workload, params, reason):
    with pytest.raises(Fault, match=f"{reason}.*GPU") as refusal:
        launcher.run(workload, **params)
    assert refusal.value.state == "unsupported"


@pytest.mark.long
def test_fused_lamb_costs_only_its_own_case_and_not_the_suite(launcher):
    with pytest.raises(Fault, match="no fused LAMB") as refusal:
        launcher.run("paddle.pretrain", fused_optimizer=True)
    assert refusal.value.state == "unsupported"


def test_the_serving_example_is_kept_from_the_same_kernels_as_the_built_ins():
    [case] = load_suite(Path(__file__).parents[2] / "examples/vllm-serve/nightbench.toml").cases
    switched_off = {name: value for name, value in BUILTINS["vllm.generate"].env.items() if "FLASHINFER" in name}
    assert switched_off["VLLM_USE_FLASHINFER_SAMPLER"] == "0"
    assert case.env.items() >= switched_off.items()


def test_two_cpu_ranks_can_tune_recompute_merging_and_sharding():
    knobs = BUILTINS["paddle.pretrain"].knobs({"size": "tiny", "data_parallel": 2}, gpus=0)
    expected = {"micro_batch": (1, 2, 4), "recompute": (True, 1, False), "sharding": (1, 0)}
    assert {knob.name: knob.values for knob in knobs} == expected


@pytest.mark.parametrize("name", [name for name in BUILTINS if not name.startswith("torch")])
def test_every_parameter_of_their_own_is_documented(name):
    page = (Path(__file__).parents[2] / "docs/paddle-vllm.md").read_text("utf-8")
    common = getattr(shared, BUILTINS[name].params.__name__)
    own = {each.name for each in fields(BUILTINS[name].params)} - {each.name for each in fields(common)}
    assert [each for each in own if f"`{each}`" not in page] == []
