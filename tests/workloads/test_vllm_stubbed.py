"""vLLM's paths for several GPUs, on CPU workers. `vllm_scenarios` says what is stubbed."""

import pytest

from pipeline.workloads.catalog import BUILTINS
from tests.workloads import stubbed, vllm_cpu

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]  # The first one may install a framework.


@pytest.fixture(scope="module")
def vllm(tmp_path_factory):
    settings = vllm_cpu.settings()
    cache = {"VLLM_CACHE_ROOT": str(tmp_path_factory.mktemp("vllm-cache"))}
    variables = BUILTINS["vllm.generate"].env | settings["env"] | cache
    with stubbed.serving(settings["environment"].python, "vllm_scenarios", variables) as client:
        yield client


@pytest.mark.parametrize("split", [{"tensor_parallel": 2}, {"pipeline_parallel": 2}], ids=str)
def test_two_workers_give_the_outputs_of_one_and_report_their_own_cards(vllm, split):
    one, two = (vllm.call("generate", params=params) for params in ({}, split))
    assert two["outputs"] == pytest.approx(one["outputs"], rel=1e-5)
    assert (one["devices"], two["devices"]) == (1, 2)
    assert two["peak"] > 0
    assert (one["peak_is_the_launchs"], two["peak_is_the_launchs"]) == (True, False)


def test_the_next_launch_finds_the_compiled_model_and_another_model_does_not(vllm):
    compiled = {"compile": True}
    first, second = (vllm.call("compile_cache_key", params=compiled, launch=launch) for launch in (1, 2))
    assert first == second
    assert first != vllm.call("compile_cache_key", params=compiled | {"size": "full", "model": "gpt2-en"}, launch=3)


def test_vllm_is_kept_from_kernels_that_need_the_cuda_toolkit(vllm):
    assert vllm.call("flashinfer_switches") == [False, False]
