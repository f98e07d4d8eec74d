"""Paddle's GPU-only paths, on CPU ranks. `paddle_scenarios` says what is stubbed."""

import pytest

from pipeline.workloads.catalog import BUILTINS
from tests.workloads import stubbed

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]  # The first one may install a framework.

# With a high rate, a wrong gradient shows in the next loss. AdamW is the one optimizer that every stage allows.
LAMB = {"learning_rate": 0.02}
ADAMW = {"learning_rate": 0.02, "optimizer": "adamw"}
TWO_RANKS = {"data_parallel": 2}


@pytest.fixture(scope="module")
def paddle(launcher):
    python = launcher.plan("paddle.pretrain").built.python
    with stubbed.serving(python, "paddle_scenarios", BUILTINS["paddle.pretrain"].env) as client:
        yield client


def pretrain(paddle, params, **more):
    return paddle.call("outputs", params.get("data_parallel", 1), workload="paddle.pretrain", params=params, **more)


@pytest.mark.parametrize(
    ("optimizer", "split"),
    [
        (LAMB, {"sharding": 2}),
        (ADAMW, {"sharding": 2, "micro_batch": 2, "recompute": 1}),
        (ADAMW, {"sharding": 3}),
        (ADAMW, {"sharding": 3, "micro_batch": 2, "recompute": 1}),
    ],
    ids=str,
)
def test_sharded_gradients_and_weights_give_the_losses_of_one_rank(paddle, optimizer, split):
    assert pretrain(paddle, optimizer | TWO_RANKS | split) == pytest.approx(pretrain(paddle, optimizer), rel=1e-5)


@pytest.mark.parametrize("stage", [2, 3])
def test_a_sharded_run_with_loss_scaling_resumes_to_the_same_losses(paddle, tmp_path, stage):
    params = ADAMW | TWO_RANKS | {"sharding": stage, "precision": "fp16", "checkpoint_dir": str(tmp_path)}
    whole = pretrain(paddle, params | {"checkpoint_every": 3}, steps=5, checking=False)
    resumed = pretrain(paddle, params | {"resume": True}, steps=2, checking=False)
    assert resumed == pytest.approx(whole[3:], rel=1e-6)


@pytest.mark.parametrize(
    ("optimizer", "change"),
    [
        (LAMB, {}),
        (ADAMW, {}),
        (LAMB, TWO_RANKS),
        (LAMB, TWO_RANKS | {"sharding": 1, "recompute": 1}),
        (LAMB, TWO_RANKS | {"sharding": 2}),
        (ADAMW, TWO_RANKS | {"sharding": 3}),
    ],
    ids=str,
)
def test_every_engine_and_rank_skips_a_step_that_overflowed(paddle, optimizer, change):
    eager = paddle.call("losses_after_overflow", params=optimizer | {"recompute": 1})
    never_skipped = pretrain(paddle, optimizer)
    assert eager[:2] == pytest.approx(never_skipped[:2], rel=1e-5)
    assert eager[2] != pytest.approx(never_skipped[2], rel=1e-4)
    other = paddle.call("losses_after_overflow", change.get("data_parallel", 1), params=optimizer | change)
    assert other == pytest.approx(eager, rel=1e-5)


def test_a_scaled_training_step_gives_the_losses_of_an_unscaled_one(paddle):
    scaled = paddle.call("outputs", workload="paddle.train_step", params={"precision": "fp16"})
    assert scaled == pytest.approx(paddle.call("outputs", workload="paddle.train_step", params={}), rel=1e-4)


def test_tensor_parallelism_gives_the_scores_of_one_rank(paddle):
    whole = paddle.call("outputs", workload="paddle.generate", params={}, steps=1)
    split = paddle.call("outputs", 2, workload="paddle.generate", params={"tensor_parallel": 2}, steps=1)
    assert split == pytest.approx(whole, rel=1e-5)


@pytest.mark.parametrize("engine", [{}, {"micro_batch": 4}, {"recompute": 1}], ids=["executor", "to_static", "eager"])
def test_the_fused_kernels_get_arguments_that_give_the_plain_losses(paddle, engine):
    fused = {"precision": "fp16", "fused_attention": True, "fused_gemm_epilogue": True}
    found = paddle.call("fused_kernel_calls", params=LAMB | fused | engine)
    assert {"flash_attn", "fused_gemm_epilogue"} <= set(found["called"])
    assert found["outputs"] == pytest.approx(pretrain(paddle, LAMB), rel=1e-4)


def test_no_bias_is_fused_unless_that_is_asked_for(paddle):
    assert paddle.call("fused_kernel_calls", params={"recompute": 1})["called"] == []


def test_tf32_is_switched_on(paddle):
    built = paddle.call("build_on_pretended_gpu", workload="paddle.generate", params={"precision": "tf32"})
    assert built["precision"] == "tf32"  # The build has passed its check of a test product.


@pytest.mark.parametrize("workload", ["paddle.train_step", "paddle.generate", "paddle.pretrain"])
def test_peak_memory_leaves_out_what_only_the_build_held(paddle, workload):
    memory = paddle.call("build_on_pretended_gpu", workload=workload, params={})
    # The data loader's thread has started, and may hold a few small batches.
    assert memory["peak"] == pytest.approx(memory["held"], rel=0.05)


def test_a_compiled_decode_step_gives_the_scores_of_the_eager_loop(paddle):
    eager, static = (
        paddle.call("outputs", workload="paddle.generate", params=params, steps=1)
        for params in ({}, {"mode": "static"})
    )
    assert static == pytest.approx(eager, rel=1e-5)


@pytest.mark.parametrize("sampling", [{}, {"top_k": 20, "top_p": 0.9, "temperature": 0.1}], ids=["greedy", "sampled"])
def test_a_compiled_decode_step_gives_the_same_tokens_and_keeps_its_cache_in_place(paddle, sampling):
    eager = paddle.call("generated_tokens", params=sampling)
    static = paddle.call("generated_tokens", params=sampling | {"mode": "static"})
    assert static == {"tokens": eager["tokens"], "cache_addresses": 1}
