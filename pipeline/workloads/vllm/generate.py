"""GPT text generation through vLLM's engine."""

import functools
import time
from dataclasses import replace
from typing import Any, cast

import transformers
from vllm import LLM, SamplingParams, TokensPrompt
from vllm.config import CompilationMode, CUDAGraphMode
from vllm.model_executor.models.gpt2 import GPT2LMHeadModel

from ...worker.contract import Context, Reading, Unsupported, Workload
from .. import reports
from ..models import Shape
from ..torch import models
from ..torch.generate import script
from . import Generate, runtime, seeded

_LARGEST_BLOCK = 128  # tokens in one page of the cache


def build(params: Generate, context: Context) -> Workload:
    arguments = runtime.start(params, context, GPT2LMHeadModel)
    if context.gpus and (needed := params.tensor_parallel * params.pipeline_parallel) > context.gpus:
        raise ValueError(f"its {needed} workers need a GPU each: set gpus = {needed}")
    folder = params.weights or _write_config(params, context)
    config = transformers.AutoConfig.from_pretrained(folder)
    if config.model_type != "gpt2":
        raise ValueError(f"weights: {params.weights} holds a {config.model_type} model, which {params.model} is not")
    tokenizer: Any = None
    if params.prompt or params.output or params.tokenizer:
        tokenizer = transformers.AutoTokenizer.from_pretrained(params.tokenizer or params.weights)
    tokens, shape = script(cast(Any, params), config.vocab_size, tokenizer), models.shape_of(config)
    models.check_length(config, "new_tokens", tokens.shape[1])
    prompts = tokens[:, : -params.new_tokens].tolist()
    # Rounding flips a near tie and all the tokens after it. So only the first token's log-probability is the
    # fingerprint, unless each query is forced to repeat one token.
    sampling = [_sampling(params, [int(row[-1])] if context.checking else None) for row in tokens]
    scored = params.new_tokens if context.checking else 1

    # Starting the engine is mostly compiling and capturing, so it is the first step's work.
    @functools.cache
    def started() -> LLM:
        return _start(params, arguments | {"model": folder}, shape, tokens.shape[1])

    first_token: list[float] = []
    answers: dict[str, Any] = {}

    def step() -> list[list[float]]:
        engine, start = started().llm_engine, time.perf_counter()
        answers.clear()
        for index, prompt in enumerate(prompts):
            engine.add_request(str(index), TokensPrompt(prompt_token_ids=prompt), sampling[index])
        while len(answers) < len(prompts):
            answers.update({answer.request_id: answer for answer in engine.step()})
        first_token.append(time.perf_counter() - start)
        while engine.has_unfinished_requests():
            answers.update({answer.request_id: answer for answer in engine.step()})
        for answer in answers.values():
            if (count := len(answer.outputs[0].token_ids)) != params.new_tokens:
                raise RuntimeError(f"vLLM stopped after {count} of {params.new_tokens} tokens")
            if answer.num_cached_tokens and not params.prefix_cache:
                raise Unsupported("vLLM took the prompts from its prefix cache, which was switched off")
        return [
            [chances[token].logprob for token, chances in zip(text.token_ids[:scored], text.logprobs, strict=False)]
            for text in texts()
        ]

    def texts() -> list[Any]:
        return [answers[str(index)].outputs[0] for index in range(len(prompts))]

    def report(seconds: list[float]) -> dict[str, Reading]:
        if params.output:
            rows = [[*prompt, *text.token_ids] for prompt, text in zip(prompts, texts(), strict=True)]
            reports.write(params.output, "".join(f"{text}\n" for text in tokenizer.batch_decode(rows)))
        readings = reports.generation(params, seconds, first_token[-len(seconds) :])
        return readings | {"cached_tokens": Reading(sum(each.num_cached_tokens for each in answers.values()), "count")}

    return Workload(
        step=step,
        items=params.batch_size * params.new_tokens,
        precision=params.precision,
        flops=None if params.prefix_cache else params.flops(shape, len(prompts[0])),
        compiles=True,
        report=report,
    )


def _write_config(params: Generate, context: Context) -> str:
    shape = params.shape
    if params.size == "tiny":  # vLLM's attention kernels take no head narrower than 32
        shape = replace(shape, hidden=32 * shape.heads)
    sizes = {"n_layer": shape.layers, "n_embd": shape.hidden, "n_head": shape.heads, "n_inner": shape.feed_forward}
    others = {"architectures": ["GPT2LMHeadModel"], "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=shape.vocab, n_positions=shape.positions, **sizes, **others)
    config.save_pretrained(context.scratch / "model")
    return str(context.scratch / "model")


def _sampling(params: Generate, allowed: list[int] | None) -> SamplingParams:
    choice = {"top_k": params.top_k, "top_p": params.top_p, "temperature": params.temperature}
    length = {"max_tokens": params.new_tokens, "ignore_eos": True}
    return SamplingParams(**choice, **length, allowed_token_ids=allowed, logprobs=0, detokenize=False)


def _start(params: Generate, arguments: dict[str, Any], shape: Shape, length: int) -> LLM:
    mode = CompilationMode.VLLM_COMPILE if params.compile else CompilationMode.NONE
    graphs = CUDAGraphMode.FULL_AND_PIECEWISE if params.compile else CUDAGraphMode.FULL_DECODE_ONLY
    # A cache that just holds the batch. Left alone, vLLM fills the card, and peak memory says nothing.
    tokens = (params.batch_size + 1) * (length + _LARGEST_BLOCK)
    cache = tokens * 2 * shape.layers * shape.hidden * arguments["dtype"].itemsize
    llm = LLM(
        **arguments,
        **({} if params.weights else seeded.ARGUMENTS),
        tensor_parallel_size=params.tensor_parallel,
        pipeline_parallel_size=params.pipeline_parallel,
        enable_prefix_caching=params.prefix_cache,
        max_model_len=length,
        max_num_seqs=params.batch_size,
        kv_cache_memory_bytes=cache,
        gpu_memory_utilization=0.01,  # it refuses to start unless this share is free
        enforce_eager=not (params.compile or params.cuda_graph),
        compilation_config={"mode": mode, "cudagraph_mode": graphs if params.cuda_graph else CUDAGraphMode.NONE},
    )
    settled = llm.llm_engine.vllm_config
    labels = {
        "precision": settled.model_config.dtype == arguments["dtype"],
        "compile": (settled.compilation_config.mode != CompilationMode.NONE) == params.compile,
        "cuda_graph": (settled.compilation_config.cudagraph_mode != CUDAGraphMode.NONE) == params.cuda_graph,
        "prefix_cache": settled.cache_config.enable_prefix_caching == params.prefix_cache,
    }
    if changed := [name for name, kept in labels.items() if not kept]:
        raise Unsupported(f"vLLM overrode {' and '.join(changed)} on this machine")
    return llm
