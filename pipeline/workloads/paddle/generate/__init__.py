"""GPT text generation: by PaddleNLP's own loop, by a compiled decode step, or through a pipeline of layers."""

import time
from pathlib import Path
from typing import Any

import paddle
from paddlenlp import transformers as nlp
from paddlenlp.transformers.model_utils import no_init_weights

from ....worker.contract import Context, Reading, Workload
from ... import reports
from ...models import round_up
from .. import Generate, ranks, runtime
from ..models import ModelSource
from ..real_weights import locate
from .compiled_decoder import CompiledDecoder
from .decoding import Decoder, PaddleNlpDecoder, Script
from .pipeline_decoder import PipelineDecoder


def build(params: Generate, context: Context) -> Workload:
    runtime.start(params, context)
    source = ModelSource(params, dropout=False)
    shape = source.shape
    params.check_split(shape)
    tokenizer = _load_tokenizer(params) if params.needs_tokenizer else None
    script = Script(params, source.vocab, tokenizer, forced=context.checking)
    shape.check_length("new_tokens", script.prompt_len + params.new_tokens)

    groups = None
    if context.ranks > 1:
        groups = ranks.init_process_groups(context, tensor=params.tensor_parallel, pipeline=params.pipeline_parallel)
    decoder = _make_decoder(_build_model(source, params, groups), script, params, groups)
    generation = Generation(params, decoder, script, tokenizer if context.rank == 0 else None)
    runtime.reset_peak_memory()
    return Workload(
        step=generation.step,
        items=params.batch_size * params.new_tokens,
        precision=params.precision,
        flops=params.flops(shape, script.prompt_len),
        compiles=params.mode != "eager",
        report=generation.report,
    )


class Generation:
    """Answers the same batch of prompts in each step. Only the rank that is given a tokenizer writes the text."""

    def __init__(self, params: Generate, decoder: Decoder, script: Script, tokenizer: Any) -> None:
        self._params = params
        self._decoder = decoder
        self._script = script
        self._tokenizer = tokenizer
        self._first_token_seconds: list[float] = []
        self.tokens: Any = None  # The new tokens of the last step.

    def step(self) -> paddle.Tensor:
        started = time.perf_counter()
        awaiting_first_token = True

        def after_token() -> None:
            nonlocal awaiting_first_token
            if awaiting_first_token:
                awaiting_first_token = False
                runtime.synchronize()
                self._first_token_seconds.append(time.perf_counter() - started)

        self.tokens, scores = self._decoder.generate(after_token)
        if self.tokens.shape[1] != self._params.new_tokens:
            raise RuntimeError(f"Paddle stopped after {self.tokens.shape[1]} of {self._params.new_tokens} tokens")
        return scores

    def report(self, seconds: list[float]) -> dict[str, Reading]:
        if self._params.output and self._tokenizer is not None:
            rows = paddle.concat([self._script.prompts, self.tokens], axis=1).tolist()
            texts = self._tokenizer.batch_decode(rows, clean_up_tokenization_spaces=False)
            reports.write_texts(self._params.output, texts)
        return reports.generation(self._params, seconds, self._first_token_seconds)


def _make_decoder(model: Any, script: Script, params: Generate, groups: Any) -> Decoder:
    if params.pipeline_parallel > 1:
        return PipelineDecoder(model, script, params, groups)
    if params.mode != "eager":
        return CompiledDecoder(model, script, params)
    return PaddleNlpDecoder(model, script, params)


def _build_model(source: ModelSource, params: Generate, groups: Any) -> Any:
    """Build this rank's share of the model: its stage's layers, and its part of each of those."""
    config = source.config
    stage = groups.get_stage_id() if groups else 0
    first_layer = config.num_hidden_layers * stage // params.pipeline_parallel
    end_layer = config.num_hidden_layers * (stage + 1) // params.pipeline_parallel
    config.num_hidden_layers = end_layer - first_layer
    config.vocab_size = round_up(source.vocab, params.tensor_parallel)
    config.update({"eos_token_id": None, "pad_token_id": None})  # No token may end the text.
    if params.tensor_parallel > 1:
        config.tensor_parallel_degree = params.tensor_parallel
        config.tensor_parallel_rank = groups.get_model_parallel_rank()
        config.tensor_parallel_output = False  # Each rank gets the logits of the whole vocabulary.

    paddle.set_default_dtype(runtime.DTYPES[params.precision])
    with no_init_weights():
        model = nlp.GPTForCausalLM(config)
    paddle.set_default_dtype("float32")
    source.load_weights(model, first_layer)
    paddle.seed(params.seed)  # Loading has set other seeds, and sampling must follow the case's.
    model.eval()
    return model


def _load_tokenizer(params: Generate) -> Any:
    location = locate(params.tokenizer or params.weights, "*.model")
    is_chinese_model = location in nlp.GPTChineseTokenizer.pretrained_init_configuration
    has_sentencepiece_file = any(Path(location).glob("*.model"))
    if is_chinese_model or has_sentencepiece_file:
        return nlp.GPTChineseTokenizer.from_pretrained(location)
    return nlp.GPTTokenizer.from_pretrained(location)
