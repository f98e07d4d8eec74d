"""Start vLLM's engine for GPT-2, and check that it runs with the settings that were asked for."""

import hashlib
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

import transformers
from vllm import LLM, envs
from vllm.config import CompilationMode, CUDAGraphMode

from ...worker.contract import Unsupported
from . import Generate, worker

_LARGEST_PAGE = 128  # The most tokens that one page of vLLM's key-value cache holds.
_NARROWEST_HEAD = 32  # vLLM's attention kernels refuse anything narrower.


def model_config(params: Generate) -> Any:
    """Return transformers' configuration of the model: that of the real weights, or else one made from its shape."""
    if params.weights:
        config = transformers.AutoConfig.from_pretrained(params.weights)
        params.check_family(config.model_type)
        return config
    shape = params.shape
    if params.size == "tiny":
        shape = replace(shape, hidden=_NARROWEST_HEAD * shape.heads)
    return transformers.GPT2Config(
        architectures=["GPT2LMHeadModel"],
        vocab_size=shape.vocab,
        n_positions=shape.positions,
        n_layer=shape.layers,
        n_embd=shape.hidden,
        n_head=shape.heads,
        n_inner=shape.feed_forward,
        bos_token_id=0,
        eos_token_id=0,
    )


def start(params: Generate, arguments: dict[str, Any], config: Any, length: int) -> LLM:
    """Start an engine for texts of `length` tokens. `arguments` are those that `runtime.start` returned."""
    llm = LLM(
        **arguments,
        model=params.weights or str(_save_config(config)),
        load_format="auto" if params.weights else worker.SEEDED_LOAD_FORMAT,
        worker_extension_cls=f"{worker.__name__}.{worker.WorkerExtension.__name__}",
        tensor_parallel_size=params.tensor_parallel,
        pipeline_parallel_size=params.pipeline_parallel,
        enable_prefix_caching=params.prefix_cache,
        max_model_len=length,
        max_num_seqs=params.batch_size,
        kv_cache_memory_bytes=_cache_bytes(params, config, length, arguments["dtype"].itemsize),
        gpu_memory_utilization=0.01,  # vLLM refuses to start unless this share of the card is free.
        enforce_eager=not (params.compile or params.cuda_graph),
        compilation_config=_compilation_config(params),
    )
    _check_labels(params, arguments["dtype"], llm.llm_engine.vllm_config)
    return llm


def _save_config(config: Any) -> Path:
    """Save the configuration in a folder that is the same in every launch, and return the folder.

    The model's path is part of the key of vLLM's compile cache, so a new folder would mean a new compile. This one
    lies in that cache, and is deleted with it.
    """
    text = config.to_json_string()
    folder = Path(envs.VLLM_CACHE_ROOT, "seeded-models", hashlib.sha256(text.encode()).hexdigest()[:16])
    folder.mkdir(parents=True, exist_ok=True)
    # Another launch may be reading the file, so it is replaced in one step.
    unfinished = folder / uuid.uuid4().hex
    unfinished.write_text(text, "utf-8")
    unfinished.replace(folder / "config.json")
    return folder


def _cache_bytes(params: Generate, config: Any, length: int, bytes_per_number: int) -> int:
    """Size the key-value cache to just hold the batch. Left alone, vLLM fills the card and peak memory says nothing."""
    # Each text may leave its last page nearly empty, and vLLM keeps a page for itself.
    tokens = (params.batch_size + 1) * (length + _LARGEST_PAGE)
    numbers_per_token = 2 * config.n_layer * config.n_embd  # A key and a value in each layer.
    return tokens * numbers_per_token * bytes_per_number


def _compilation_config(params: Generate) -> dict[str, Any]:
    if not params.cuda_graph:
        graphs = CUDAGraphMode.NONE
    elif params.compile:
        graphs = CUDAGraphMode.FULL_AND_PIECEWISE
    else:
        graphs = CUDAGraphMode.FULL_DECODE_ONLY  # Only the compiler can cut the model into pieces.
    return {"mode": CompilationMode.VLLM_COMPILE if params.compile else CompilationMode.NONE, "cudagraph_mode": graphs}


def _check_labels(params: Generate, dtype: Any, effective: Any) -> None:
    """Refuse an engine whose effective configuration is not the one that was asked for."""
    compiles = effective.compilation_config.mode != CompilationMode.NONE
    captures = effective.compilation_config.cudagraph_mode != CUDAGraphMode.NONE
    honoured = {
        "precision": effective.model_config.dtype == dtype,
        "compile": compiles == params.compile,
        "cuda_graph": captures == params.cuda_graph,
        "prefix_cache": effective.cache_config.enable_prefix_caching == params.prefix_cache,
    }
    overridden = [name for name, kept in honoured.items() if not kept]
    if overridden:
        raise Unsupported(f"vLLM overrode {' and '.join(overridden)} on this machine")
