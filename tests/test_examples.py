"""Every example runs as it stands."""

import subprocess
from pathlib import Path

import pytest

from pipeline.measure import measure
from pipeline.suite import load_suite
from tests.workloads import vllm_cpu

EXAMPLES = Path(__file__).parents[1] / "examples"
TINY_MODEL = """
import sys, tokenizers, transformers
letters = tokenizers.pre_tokenizers.ByteLevel
words = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(sorted(letters.alphabet()))}, []))
words.pre_tokenizer, words.decoder = letters(add_prefix_space=False), tokenizers.decoders.ByteLevel()
transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(sys.argv[1])
transformers.LlamaConfig(
    architectures=["LlamaForCausalLM"], vocab_size=256, hidden_size=128, intermediate_size=128,
    num_hidden_layers=1, num_attention_heads=2, max_position_embeddings=256, dtype="bfloat16",
).save_pretrained(sys.argv[1])
"""


def first_case(example, suite="nightbench.toml"):
    return load_suite(EXAMPLES / example / suite).cases[0]


def judged(case):
    result = measure(case, run="tonight", launches=1)
    assert result.state == "ok", result.reason
    assert result.value("throughput") > 0
    return {name: (metric.unit, metric.better) for name, metric in result.metrics.items() if metric.better}


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("workload", {"throughput": ("items/s", "higher"), "step_time": ("s", "lower")}),
        ("dllogger", {"training_sequences_per_second": ("sequences/s", "higher")}),
        ("pattern", {"latency": ("s", "lower"), "qps": ("queries/s", "higher")}),
    ],
)
def test_it_measures_what_it_says(example, expected):
    assert judged(first_case(example)).items() >= expected.items()


@pytest.mark.long
@pytest.mark.timeout(1800)  # it may install vLLM
@pytest.mark.parametrize(
    ("suite", "params", "expected"),
    [
        ("nightbench.toml", {}, {"output_throughput": ("tokens/s", "higher"), "median_ttft": ("s", "lower")}),
        (
            "sweep.toml",
            {"rates": "8,32", "warmups": 1, "ttft_ms": 60_000, "tpot_ms": 60_000},
            {f"model[request_rate={rate}]/request_goodput": ("requests/s", "higher") for rate in (8, 32)},
        ),
    ],
)
def test_vllm_serves_and_is_measured(tmp_path, suite, params, expected):
    """With the CPU build and a model of one layer, in place of the GPU and the download."""
    case, environment = first_case("vllm-serve", suite).with_params(params), vllm_cpu.environment()
    subprocess.run([environment.python, "-c", TINY_MODEL, tmp_path / "model"], check=True)
    on_cpu = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "HF_HUB_OFFLINE": "1"}
    # The `vllm` program asks for its version by that name, and this build has another.
    (tmp_path / "vllm-0.dist-info").mkdir()
    (tmp_path / "vllm-0.dist-info/METADATA").write_text("Name: vllm\nVersion: 0+cpu\n")
    on_cpu |= vllm_cpu.settings()["env"] | {"PYTHONPATH": str(tmp_path)}
    case = case.with_params({"model": str(tmp_path / "model"), "prompts": 4, "input_len": 16, "output_len": 8}).but(
        environment=environment,
        env=case.env | on_cpu,
        service=case.service.but(command=[*case.service.command, "--load-format=dummy", "--enforce-eager"]),
        gpus=0,
    )
    assert judged(case).items() >= expected.items()
