import itertools
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from pipeline.suite import load_suite
from pipeline.workloads import catalog, params
from pipeline.workloads.catalog import BUILTINS
from pipeline.workloads.models import MODELS

pretrain = BUILTINS["torch.pretrain"]


@pytest.mark.parametrize(
    ("workload", "declared", "message"),
    [
        ("train_step", {"batchsize": 2}, "batchsize: .* did you mean 'batch_size'"),
        ("train_step", {"model": "bert-base"}, "model: .*bert-base-uncased"),
        ("train_step", {"batch_size": True}, "batch_size: must be a whole number"),
        ("train_step", {"batch_size": 0}, "batch_size: must be above 0"),
        ("train_step", {"learning_rate": float("nan")}, "learning_rate: must be above 0"),
        ("train_step", {"compile": "false"}, "compile: must be true or false"),
        ("train_step", {"model": "bert-base-uncased", "seq_len": 513}, "seq_len: 513 tokens"),
        ("train_step", {"mode": "cinn"}, "mode: torch.train_step cannot honour this; use compile"),
        ("generate", {"pipeline_parallel": 2}, "pipeline_parallel: .* use tensor_parallel"),
        ("generate", {"model": "gpt2-xl-en", "tensor_parallel": 2}, "tensor_parallel: .* 25 heads"),
        ("generate", {"prompt": "Hello"}, "prompt: text needs real `weights`"),
        ("generate", {"compile": True, "static_cache": False}, "static_cache: "),
        ("train_step", {"max_autotune": True}, "max_autotune: needs compile"),
        ("pretrain", {"data": "shards", "masked_share": 0.2}, "masked_share: .*masked already"),
        ("moe", {"top_k": 9}, "top_k: there are only 8"),
        ("moe", {"attention": "flash"}, "attention: "),
        ("moe", {"cuda_graph": True}, 'cuda_graph: .*kernel = "grouped"'),
        ("pretrain", {"phase": True}, "phase: "),
        ("pretrain", {"micro_batch": 100}, "micro_batch: must divide"),
        ("pretrain", {"sharding": 2}, "sharding: needs data_parallel"),
        ("pretrain", {"data_parallel": 2, "cuda_graph": True}, "cuda_graph: "),
        ("pretrain", {"recompute": 25}, "recompute: the model has only 24 layers"),
        ("pretrain", {"recompute": 0}, "recompute: must be true, false or a whole number"),
        ("pretrain", {"resume": True}, "resume: needs checkpoint_dir"),
    ],
)
def test_a_wrong_parameter_is_refused_by_name(workload, declared, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        BUILTINS[f"torch.{workload}"].resolve(declared)


def test_defaults_follow_from_the_phase_and_the_ranks():
    resolved = pretrain.resolve({"phase": 2, "data_parallel": 2})
    assert (resolved.seq_len, resolved.batch_size, resolved.micro_batch, resolved.passes) == (512, 32, 16, 1)


@pytest.mark.parametrize("builtin", BUILTINS.values(), ids=list(BUILTINS))
@pytest.mark.parametrize("declared", [{}, {"size": "tiny"}, {"batch_size": 8}])
def test_spelling_out_defaults_declares_nothing_more(builtin, declared):
    assert builtin.declared(builtin.defaults(declared)) == declared


@pytest.mark.parametrize("name", BUILTINS)
def test_every_framework_does_the_same_work_by_default(name):
    shared = getattr(params, name.partition(".")[2].title().replace("_", ""))
    own, usual = BUILTINS[name].resolve({}), shared()
    assert {each.name for each in fields(shared) if getattr(own, each.name) != getattr(usual, each.name)} <= {
        "fused_gemm_epilogue"
    }


@pytest.mark.parametrize("builtin", BUILTINS.values(), ids=list(BUILTINS))
@pytest.mark.parametrize("gpus", [0, 1])
def test_knobs_never_change_the_work_and_each_value_is_usable(builtin, gpus):
    base = {} if gpus else {"size": "tiny"}
    knobs, default = builtin.knobs(base, gpus), builtin.defaults(base)
    assert not {knob.name for knob in knobs} & {"batch_size", "seq_len", "model", "new_tokens", "seed", "optimizer"}
    usable = set()
    for values in itertools.product(*(knob.values for knob in knobs)):
        setting = {knob.name: value for knob, value in zip(knobs, values, strict=True)}
        try:
            builtin.resolve(base | setting)
        except ValueError:
            continue
        usable |= setting.items()
    assert usable == {(knob.name, value) for knob in knobs for value in knob.values}
    assert all(default[knob.name] in knob.values for knob in knobs)


def test_recompute_is_tuned_in_quarters_of_the_layers_and_keeps_a_declared_number():
    (knob,) = (knob for knob in pretrain.knobs({"recompute": 1}, gpus=1) if knob.name == "recompute")
    assert [pretrain.resolve({"recompute": value}).recomputed_layers(24) for value in knob.values] == [
        24,
        18,
        12,
        6,
        1,
        0,
    ]


def test_operations_are_counted_as_the_usual_rules_of_thumb_have_it():
    assert BUILTINS["torch.moe"].resolve({}).flops == pytest.approx(2.22e12, rel=0.005)
    step = BUILTINS["torch.train_step"].resolve({"model": "bert-base-uncased"})
    assert step.flops(MODELS[step.model]) == pytest.approx(6 * 85e6 * 128, rel=0.04)


def test_the_learning_rate_warms_up_and_then_decays_to_nothing():
    resolved = pretrain.resolve({"learning_rate": 1, "warmup_steps": 2, "max_steps": 6, "decay_power": 2})
    assert [resolved.learning_rate_at(step) for step in (1, 2, 4, 6, 9)] == [0.5, 1, 0.25, 0, 0]


@pytest.mark.parametrize("gpus", [0, 1, 2])
def test_the_built_in_suite_fits_the_machine(gpus, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(catalog, "count_gpus", lambda: gpus)
    cases = load_suite().cases
    assert {case.workload for case in cases} == set(BUILTINS)
    assert {case.params.get("size") for case in cases} == {None if gpus else "tiny"}
    assert max(case.params.get("tensor_parallel", 1) for case in cases) == max(gpus, 1)


def test_the_catalog_needs_only_the_standard_library():
    root = Path(catalog.__file__).parents[2]
    subprocess.run([sys.executable, "-S", "-c", "import pipeline.workloads.catalog"], cwd=root, check=True)


def test_every_torch_parameter_is_documented():
    page = (Path(catalog.__file__).parents[2] / "docs/workloads.md").read_text("utf-8")
    names = {name for key, builtin in BUILTINS.items() if key.startswith("torch.") for name in builtin.defaults({})}
    assert names <= set(re.findall(r"`(\w+)`", page))
