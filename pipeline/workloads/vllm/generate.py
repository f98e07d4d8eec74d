"""GPT text generation through vLLM's engine."""

import time
from typing import Any

from vllm import LLM, RequestOutput, SamplingParams, TokensPrompt
from vllm.model_executor.models.gpt2 import GPT2LMHeadModel

from ...worker.contract import Context, Reading, Unsupported, Workload
from .. import reports
from ..torch import models
from ..torch.generate import load_tokenizer, make_script
from . import Generate, engine, runtime


def build(params: Generate, context: Context) -> Workload:
    arguments = runtime.start(params, context, GPT2LMHeadModel)
    workers = params.tensor_parallel * params.pipeline_parallel
    if 0 < context.gpus < workers:
        raise ValueError(f"its {workers} workers need a GPU each: set gpus = {workers}")
    generation = Generation(params, context, arguments)
    return Workload(
        step=generation.step,
        items=params.batch_size * params.new_tokens,
        precision=params.precision,
        flops=generation.flops,
        compiles=True,
        report=generation.report,
        devices=workers,
        peak_memory=generation.peak_memory,
    )


class Generation:
    """Sends the same batch of queries to the engine in each step.

    Chosen tokens would make poor outputs to compare, because rounding can flip a near tie and with it all the tokens
    that follow. So the outputs are log-probabilities. A timed launch gives that of the first token alone. A checking
    launch forces each query to repeat one token, and gives them all.
    """

    def __init__(self, params: Generate, context: Context, arguments: dict[str, Any]) -> None:
        self._params = params
        self._gpus = context.gpus
        self._arguments = arguments
        self._config = engine.model_config(params)
        self._tokenizer = load_tokenizer(params)

        script = make_script(params, self._config.vocab_size, self._tokenizer)
        self._length = script.shape[1]
        shape = models.shape_of(self._config)
        shape.check_length("new_tokens", self._length)
        self._prompts = script[:, : -params.new_tokens].tolist()
        self._sampling = [_sampling(params, [int(row[-1])] if context.checking else None) for row in script]
        self._scored_tokens = params.new_tokens if context.checking else 1
        # The prefix cache skips a part of the work that cannot be known in advance.
        self.flops = None if params.prefix_cache else params.flops(shape, len(self._prompts[0]))

        self._llm: LLM | None = None
        self._answers: list[RequestOutput] = []  # Those of the last step, in the order of the prompts.
        self._first_token_seconds: list[float] = []

    def step(self) -> list[list[float]]:
        # Starting the engine is mostly compiling and capturing, so it is the first step's work.
        if self._llm is None:
            self._llm = engine.start(self._params, self._arguments, self._config, self._length)
        self._answers = self._answer_batch(self._llm.llm_engine)
        for answer in self._answers:
            self._check(answer)
        return [self._log_probabilities(answer) for answer in self._answers]

    def peak_memory(self) -> float | None:
        """Ask the workers for the peak of the fullest one. With several, this process holds none of the model."""
        if self._llm is None:
            return None
        peaks = self._llm.collective_rpc("measure_peak_memory", args=(self._gpus,))
        return max(filter(None, peaks), default=None)

    def report(self, seconds: list[float]) -> dict[str, Reading]:
        if self._params.output:
            pairs = zip(self._prompts, self._answers, strict=True)
            rows = [[*prompt, *answer.outputs[0].token_ids] for prompt, answer in pairs]
            reports.write_texts(self._params.output, self._tokenizer.batch_decode(rows))
        cached_tokens = sum(answer.num_cached_tokens for answer in self._answers)
        readings = reports.generation(self._params, seconds, self._first_token_seconds)
        return readings | {"cached_tokens": Reading(cached_tokens, "count")}

    def _answer_batch(self, llm_engine: Any) -> list[RequestOutput]:
        started = time.perf_counter()
        request_ids = [str(index) for index in range(len(self._prompts))]
        for request_id, prompt, sampling in zip(request_ids, self._prompts, self._sampling, strict=True):
            llm_engine.add_request(request_id, TokensPrompt(prompt_token_ids=prompt), sampling)

        latest: dict[str, RequestOutput] = {}
        while len(latest) < len(request_ids):
            latest.update({answer.request_id: answer for answer in llm_engine.step()})
        self._first_token_seconds.append(time.perf_counter() - started)
        while llm_engine.has_unfinished_requests():
            latest.update({answer.request_id: answer for answer in llm_engine.step()})
        return [latest[request_id] for request_id in request_ids]

    def _check(self, answer: RequestOutput) -> None:
        generated = len(answer.outputs[0].token_ids)
        if generated != self._params.new_tokens:
            raise RuntimeError(f"vLLM stopped after {generated} of {self._params.new_tokens} tokens")
        if answer.num_cached_tokens and not self._params.prefix_cache:
            raise Unsupported("vLLM took the prompts from its prefix cache, which was switched off")

    def _log_probabilities(self, answer: RequestOutput) -> list[float]:
        text = answer.outputs[0]
        return [text.logprobs[position][text.token_ids[position]].logprob for position in range(self._scored_tokens)]


def _sampling(params: Generate, allowed_tokens: list[int] | None) -> SamplingParams:
    return SamplingParams(
        top_k=params.top_k,
        top_p=params.top_p,
        temperature=params.temperature,
        max_tokens=params.new_tokens,
        ignore_eos=True,
        allowed_token_ids=allowed_tokens,
        logprobs=0,  # That of the chosen token, and of no other.
        detokenize=False,
    )
