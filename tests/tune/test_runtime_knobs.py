"""Runtime knobs, and knobs that fill a variable, in real launches."""

import json
from pathlib import Path

import pytest

from pipeline.measure import Bench, measure
from pipeline.suite import load_suite
from pipeline.tune.session import TuneRequest, tune

PLAIN = """
import gc, os
AT_IMPORT = float(os.environ.get("MALLOC_MMAP_MAX_", -1)), float(os.environ.get("POOL", -1))

def make(**arguments):
    gc.set_threshold(5)
    return lambda: [*AT_IMPORT, gc.get_threshold()[0], len(arguments)]
"""
HELD_TO_PLAIN_ATTENTION = """
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

def make():
    torch.set_num_threads(1)
    x = torch.randn(1, 2, 1024, 8)
    def step():
        with sdpa_kernel(SDPBackend.MATH):
            return torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True).abs().mean()
    return step
"""
LAYER = """
import {framework}

def make():
    layer, x = {framework}.nn.Linear(24, 8), {framework}.ones([3, 24])
    return lambda: layer(x)
"""


@pytest.fixture
def case(tmp_path, monkeypatch):
    monkeypatch.setattr(Bench, "shortest", 0.025)

    def make(text, table=""):
        (tmp_path / "bench.py").write_text(text)
        (tmp_path / "nightbench.toml").write_text(f'[cases.a]\nworkload = "bench.py:make"\ngpus = 0\n{table}')
        return load_suite(tmp_path / "nightbench.toml").case("a")

    return make


def test_knobs_reach_the_launch_and_never_the_functions_arguments(case):
    mine = case(PLAIN, 'env = { POOL = "{pool}" }\nparams = { pool = 1 }\ntune = { pool = [1, 7] }')
    result = measure(mine, tuned={"python-gc": "rare", "glibc-malloc": "keep", "pool": 7}, run="n", launches=1)
    assert result.launches[0].outputs[:4] == [0, 7, 50_000, 0]


@pytest.mark.parametrize(
    ("tuned", "table", "state", "said"),
    [
        ({"torch-threads": 2}, "", "unsupported", "does not use torch"),
        ({"torch-threads": "2); print(1"}, "", "failed", "whole number"),
        ({}, 'env = { POOL = "{pool}" }\ntune = { pool = [1, 7] }', "failed", "needs a value in `params`"),
    ],
)
def test_a_knob_that_cannot_take_effect_is_never_measured(case, tuned, table, state, said):
    result = measure(case(PLAIN, table), tuned=tuned, run="n", launches=1)
    assert result.state == state and said in result.reason


@pytest.mark.parametrize(
    ("side", "said"), [("torch-atention=flash", "did you mean 'torch-attention'"), ("torch-tf32=1", "true, false")]
)
def test_compare_names_a_wrong_knob_or_value(case, nightbench, side, said):
    case(PLAIN)
    reply = nightbench("compare", "a", "-b", side)
    assert reply.status == 2 and said in " ".join(reply.err.split())


def test_a_function_that_turns_out_to_use_no_framework_takes_one_launch_and_is_not_tuned_again(case):
    mine = case("import psutil\ndef make():\n    open('launches', 'a').write('+')\n    return lambda: 1")
    tuning = tune(TuneRequest(case=mine))
    assert "lists no knobs" in tuning.reason and tuning.trials and not tuning.has_answer
    assert (mine.root / "launches").read_text() == "+"


@pytest.mark.long
@pytest.mark.timeout(1800)  # it may install torch
def test_a_change_of_attention_back_end_is_won_back_with_nothing_declared(case):
    mine = case(HELD_TO_PLAIN_ATTENTION, 'environment = "torch"')
    tuning = tune(TuneRequest(case=mine, changed_operations=["fused attention"], max_trials=2))
    assert tuning.tuned == {"torch-attention": "auto"} and tuning.verified, tuning.reason
    assert "sdpa_kernel" in tuning.adoption


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("framework", "options", "recorded"),
    [
        ("torch", ["--shapes", "--memory", "--stacks"], ['"Input Dims"', '"[memory]"', "python_function"]),
        ("paddle", ["--shapes", "--memory"], ["input_shapes", '"[memory]"']),
    ],
    ids=["torch", "paddle"],
)
def test_a_profile_records_shapes_memory_and_stacks(case, nightbench, framework, options, recorded):
    case(LAYER.format(framework=framework), f'environment = "{framework}"\nparams = {{ {framework}-threads = 1 }}')
    profiled = nightbench("profile", "a", "--json", *options).json
    trace = json.dumps(json.loads(Path(profiled["trace"]).read_text()))
    assert [mark for mark in recorded if mark not in trace] == []
    assert profiled["profile"]["steps"] == 5
