"""GPT text generation: PaddleNLP's own loop, with tensor parallelism, or a pipeline of layers."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import paddle
import paddle.distributed as dist
from paddlenlp import transformers as nlp
from paddlenlp.generation import StoppingCriteriaList, TopKProcess, TopPProcess
from paddlenlp.transformers.model_utils import no_init_weights

from ...worker.contract import Context, Reading, Workload
from .. import reports
from . import Generate, ranks, runtime
from .models import Source, located


def build(params: Generate, context: Context) -> Workload:
    runtime.start(params, context)
    source = Source(params, dropout=False)
    shape = source.shape
    groups = None
    if context.ranks > 1:
        groups = ranks.meet(context, tensor=params.tensor_parallel, pipeline=params.pipeline_parallel)
    model = _model(source, params, groups)
    tokenizer = _tokenizer(params) if params.prompt or params.output or params.tokenizer else None
    script = Script(params, source.vocab, tokenizer, forced=context.checking)
    source.check_length("new_tokens", script.prompt.shape[1] + params.new_tokens)
    model.adjust_logits_during_generation = script.read
    generate = (
        _pipelined(model, script, params, groups) if params.pipeline_parallel > 1 else _whole(model, script, params)
    )
    first_token: list[float] = []
    tokens: Any = None

    def step() -> paddle.Tensor:
        nonlocal tokens
        start, known = time.perf_counter(), len(first_token)

        def on_token(*_: object) -> bool:
            if len(first_token) == known:
                runtime.wait()
                first_token.append(time.perf_counter() - start)
            return False

        tokens, scores = generate(on_token)
        if tokens.shape[1] != params.new_tokens:
            raise RuntimeError(f"Paddle stopped after {tokens.shape[1]} of {params.new_tokens} tokens")
        return scores

    def report(seconds: list[float]) -> dict[str, Reading]:
        if tokenizer and params.output and context.rank == 0:
            rows = paddle.concat([script.prompt, tokens], 1).tolist()
            texts = tokenizer.batch_decode(rows, clean_up_tokenization_spaces=False)
            reports.write(params.output, "".join(f"{text}\n" for text in texts))
        return reports.generation(params, seconds, first_token[-len(seconds) :])

    return Workload(
        step=step,
        items=params.batch_size * params.new_tokens,
        precision=params.precision,
        flops=params.flops(shape, script.prompt.shape[1]),
        report=report,
    )


class Script:
    """The prompts, and random tokens whose log-probabilities are the fingerprint.

    Rounding flips a near tie and all the tokens after it, so the chosen tokens would make a poor one. Only the first
    position is scored, unless the model is `forced` to follow the script.
    """

    def __init__(self, params: Generate, vocab: int, tokenizer: Any, forced: bool) -> None:
        random = np.random.default_rng(params.seed)
        prompt = random.integers(vocab, size=(params.batch_size, params.prompt_len))
        if params.prompt:
            prompt = np.array([tokenizer(params.prompt)["input_ids"]] * params.batch_size, "int64")
            if prompt.max() >= vocab:
                raise ValueError(f"tokenizer: it gives token {prompt.max()}, and the model has only {vocab}")
        self.prompt = paddle.to_tensor(prompt)
        self._tokens = paddle.to_tensor(random.integers(vocab, size=(params.new_tokens, params.batch_size, 1)))
        self._vocab, self._forced = vocab, forced
        self._scores: list[paddle.Tensor] = []

    def read(self, logits: paddle.Tensor) -> paddle.Tensor:
        """Scores one position's logits, and returns those to sample from."""
        logits = logits[:, : self._vocab].astype("float32")
        if self._scores and not self._forced:
            return logits
        tokens = self._tokens[len(self._scores)]
        self._scores.append(paddle.index_sample(paddle.nn.functional.log_softmax(logits), tokens))
        return 1e4 * paddle.nn.functional.one_hot(tokens[:, 0], self._vocab) if self._forced else logits

    def scores(self) -> paddle.Tensor:
        """Of the generation that has just ended. A pipeline stage that saw no logits gets room for them."""
        scores, self._scores = self._scores, []
        size = [self.prompt.shape[0], self._tokens.shape[0] if self._forced else 1]
        return paddle.concat(scores, 1) if scores else paddle.zeros(size)


def _model(source: Source, params: Generate, groups: Any) -> Any:
    """This rank's share of the model."""
    config, parts, stages = source.config, params.tensor_parallel, params.pipeline_parallel
    if config.num_attention_heads % parts:
        raise ValueError(f"tensor_parallel: must divide the model's {config.num_attention_heads} heads")
    if stages > config.num_hidden_layers:
        raise ValueError(f"pipeline_parallel: the model has only {config.num_hidden_layers} layers")
    stage = groups.get_stage_id() if groups else 0
    first, end = (config.num_hidden_layers * each // stages for each in (stage, stage + 1))
    config.update({"num_hidden_layers": end - first, "vocab_size": source.vocab + -source.vocab % parts})
    config.update({"eos_token_id": None, "pad_token_id": None})  # so that no token ends the text
    if parts > 1:
        split = {"tensor_parallel_degree": parts, "tensor_parallel_rank": groups.get_model_parallel_rank()}
        config.update(split | {"tensor_parallel_output": False})
    paddle.set_default_dtype(runtime.DTYPES[params.precision])
    with no_init_weights():
        model = nlp.GPTForCausalLM(config)
    paddle.set_default_dtype("float32")
    source.fill(model, first)
    paddle.seed(params.seed)
    model.eval()
    return model


def _tokenizer(params: Generate) -> Any:
    where = located(params.tokenizer or params.weights, "*.model")
    if where in nlp.GPTChineseTokenizer.pretrained_init_configuration or any(Path(where).glob("*.model")):
        return nlp.GPTChineseTokenizer.from_pretrained(where)
    return nlp.GPTTokenizer.from_pretrained(where)


def _whole(model: Any, script: Script, params: Generate) -> Callable[[Callable], Any]:
    sampling = {"top_k": min(params.top_k, model.config.vocab_size), "top_p": params.top_p}
    options = {"decode_strategy": "sampling", "temperature": params.temperature, "max_new_tokens": params.new_tokens}
    mask = paddle.ones_like(script.prompt)

    def generate(on_token: Callable) -> Any:
        watch = StoppingCriteriaList([on_token])
        tokens, _ = model.generate(script.prompt, attention_mask=mask, stopping_criteria=watch, **sampling, **options)
        return tokens, script.scores()

    return generate


def _pipelined(model: Any, script: Script, params: Generate, groups: Any) -> Callable[[Callable], Any]:
    """PaddleNLP's GPTForCausalLMPipe keeps no keys and values, so it would read the whole text again for each token."""
    gpt, group, stage = model.gpt, groups.get_pipe_parallel_group(), groups.get_stage_id()
    last = stage == params.pipeline_parallel - 1
    micro_batches = params.batch_size // params.micro_batch

    def forward(ids: paddle.Tensor, seen: int, cache: list[Any]) -> paddle.Tensor:
        end = seen + ids.shape[1]
        if stage == 0:
            hidden = gpt.embeddings(ids, paddle.arange(seen, end).expand(ids.shape))
        else:
            hidden = paddle.empty([*ids.shape, gpt.config.hidden_size], runtime.DTYPES[params.precision])
            dist.recv(hidden, group.ranks[stage - 1], group)
        mask = (1.0 - gpt.bias[:, :, seen:end, :end]) * -1e4
        for index, layer in enumerate(gpt.decoder.layers):
            hidden, cache[index] = layer(hidden, mask, use_cache=True, past_key_value=cache[index])
        if not last:
            dist.send(hidden, group.ranks[stage + 1], group)
        return hidden[:, -1]

    @paddle.no_grad()
    def generate(on_token: Callable) -> Any:
        caches = [[None] * len(gpt.decoder.layers) for _ in range(micro_batches)]
        ids, seen, tokens = script.prompt, 0, []
        for _ in range(params.new_tokens):
            parts = zip(ids.split(micro_batches), caches, strict=True)
            hidden = paddle.concat([forward(part, seen, cache) for part, cache in parts])
            seen += ids.shape[1]
            if last:
                ids = _sample(script.read(model.lm_head(gpt.decoder.norm(hidden))), params)
                if params.tensor_parallel > 1:
                    dist.broadcast(ids, groups.get_model_parallel_group_src_rank(), groups.get_model_parallel_group())
            else:
                ids = paddle.zeros([params.batch_size, 1], "int64")
            dist.broadcast(ids, group.ranks[-1], group)
            tokens.append(ids)
            on_token()
        scores = script.scores()
        dist.broadcast(scores, group.ranks[-1], group)
        return paddle.concat(tokens, 1), scores

    return generate


def _sample(logits: paddle.Tensor, params: Generate) -> paddle.Tensor:
    chances = paddle.nn.functional.softmax(logits / params.temperature)
    if params.top_k:
        chances = TopKProcess(chances, params.top_k, 1)
    if params.top_p < 1:
        chances = TopPProcess(chances, params.top_p, 1)
    return paddle.multinomial(chances)
