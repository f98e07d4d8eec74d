"""What every built-in owes, on every framework."""

import pytest

from pipeline.results import same_outputs
from pipeline.workloads.catalog import BUILTINS
from tests.workloads import vllm_cpu

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]  # the first one may install a framework

COMMON = {"throughput", "step_time", "step_time_p90", "step_time_p99", "peak_memory", "setup_time", "tflops"}
OWN = {
    "train_step": set(),
    "generate": {"latency", "queries_per_second", "tokens_per_second", "time_to_first_token", "time_between_tokens"},
    "moe": set(),
    "pretrain": {"sequences_per_second", "loss", "learning_rate", "data_wait_time"},
}
ITEMS = {"train_step": 1, "generate": 4 * 8, "moe": 64, "pretrain": 8}  # of one tiny step


@pytest.mark.parametrize("name", BUILTINS)
def test_a_tiny_workload_reports_every_metric_and_repeats_its_outputs(launcher, name):
    framework, workload = name.split(".")
    settings = vllm_cpu.settings() if framework == "vllm" else {}
    first, second = (launcher.run(name, steps=5, **settings) for _ in range(2))
    (launch,) = first.launches
    assert COMMON | OWN[workload] <= {metric for metric, value in launch.metrics.items() if value > 0}
    steady = launch.samples[launch.warmup :]
    assert launch.metrics["throughput"] == pytest.approx(ITEMS[workload] * len(steady) / sum(steady), rel=1e-3)
    assert any(launch.outputs)
    assert same_outputs(launch.outputs, second.launches[0].outputs, first.tolerance)


@pytest.mark.parametrize(
    ("framework", "more"),
    [("torch", {}), ("torch", {"static_cache": True}), ("paddle", {}), ("paddle", {"mode": "static"}), ("vllm", {})],
    ids=str,
)
def test_real_gpt2_weights_generate_the_text_that_transformers_does(launcher, references, tmp_path, framework, more):
    params, text = references["gpt2"]
    params = params | more | (vllm_cpu.settings() if framework == "vllm" else {})
    launcher.run(
        f"{framework}.generate", steps=2, model="gpt2-en", batch_size=1, output=str(tmp_path / "text"), **params
    )
    assert (tmp_path / "text").read_text("utf-8") == text + "\n"
