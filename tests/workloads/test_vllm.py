import pytest

from pipeline.results import same_outputs
from tests.workloads import vllm_cpu

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]  # the first one may install a framework


@pytest.fixture(scope="module")
def on_cpu():
    return vllm_cpu.settings()


@pytest.mark.parametrize("params", [{"scope": "mlp"}, {"scope": "model", "batch_size": 2, "vocab": 1000}], ids=str)
def test_the_fused_moe_agrees_with_a_loop_over_experts(launcher, on_cpu, tmp_path, params):
    fused = launcher.run("vllm.moe", checking=True, export=str(tmp_path / "lines"), **on_cpu, **params)
    assert same_outputs(fused.launches[0].outputs, launcher.outputs("torch.moe", kernel="loop", **params), 1e-4)
    assert (tmp_path / "lines").read_text().startswith(f"MiniCPM,{params['scope']},vLLM,")


@pytest.mark.parametrize("asked", [{}, {"prefix_cache": True}], ids=["default", "on"])
def test_the_prefix_cache_is_off_unless_asked_for(launcher, on_cpu, asked):
    result = launcher.run("vllm.generate", prompt_len=200, batch_size=2, **on_cpu, **asked)
    assert (result.value("cached_tokens") > 0) == bool(asked)
    assert 0 < result.value("time_to_first_token") < result.value("latency")
