"""Runs in vLLM's environment for CPUs, under `stubbed`. Each public function is a scenario that a test can call."""

import multiprocessing

from vllm import EngineArgs, envs
from vllm.compilation.caching import aot_compile_hash_factors
from vllm.v1.executor import multiproc_executor
from vllm.v1.worker.cpu_model_runner import CPUModelRunner
from vllm.v1.worker.cpu_worker import CPUWorker

import pipeline.workloads.vllm.generate  # noqa: F401 (imported once, before the ranks are forked)
from tests.workloads.stubbed import build, take_steps

_BALLAST_BYTES = 2**29


class _EngineStarts(Exception):
    """Stops a step at the moment when vLLM has its whole configuration."""


def generate(context, params):
    """Return the outputs of a step, and what the workload says of its devices and their memory."""
    # Forked workers need not import vLLM again.
    multiproc_executor.get_mp_context = lambda: multiprocessing.get_context("fork")
    # On a GPU each worker makes a trial run, in which a later stage of a pipeline makes its buffers.
    CPUWorker._should_warm_up_model = lambda worker: True
    CPUModelRunner.warming_up_model = CPUModelRunner.profile_run

    workload = build(context, "vllm.generate", params)
    outputs = take_steps(workload, 1)
    peak = workload.peak_memory()
    # On a CPU, memory is the process's own. So this raises the peak only if the launch's process is the worker.
    ballast = b"x" * _BALLAST_BYTES
    follows_launch = workload.peak_memory() > peak + len(ballast) / 2
    return {"outputs": outputs, "devices": workload.devices, "peak": peak, "peak_is_the_launchs": follows_launch}


def compile_cache_key(context, params, launch):
    """Return the key under which vLLM would keep its compiled model. `launch` only tells two calls apart."""
    real_create = EngineArgs.create_engine_config

    def stop(arguments, *args, **kwargs):
        raise _EngineStarts(real_create(arguments, *args, **kwargs))

    EngineArgs.create_engine_config = stop
    try:
        build(context, "vllm.generate", params).step()
    except _EngineStarts as started:
        return repr(aot_compile_hash_factors(started.args[0]))
    raise AssertionError("the step started no engine")


def flashinfer_switches(context):
    """Return whether vLLM, as it reads its variables, would call FlashInfer for sampling and for all-reduce."""
    return [envs.VLLM_USE_FLASHINFER_SAMPLER, envs.VLLM_ALLREDUCE_USE_FLASHINFER]
