"""GPT text generation, with a growing or a static cache, on one rank or split over several."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

from ...worker.contract import Context, Reading, Workload
from ...worker.fingerprint import MOST
from .. import params as common
from .. import reports
from ..models import round_up
from . import Generate, labels, models, runtime
from .tensor_parallel import split_gpt2

_SLOT_MULTIPLE = 16  # Attention kernels are fastest on a static cache whose length is a multiple of this.


def build(params: Generate, context: Context) -> Workload:
    device = runtime.start(params, context)
    model = load_model(params, device)
    shape = models.shape_of(model.config)
    params.check_split(shape)
    tokenizer = load_tokenizer(params)
    script = make_script(params, shape.vocab, tokenizer).to(device)
    shape.check_length("new_tokens", script.shape[1])

    with labels.OperatorLog() as operators:
        model(script[:1, :2])
    operators.check_precision(runtime.DTYPES[params.precision])
    if context.ranks > 1:
        split_gpt2(model, device, context.ranks)
    runtime.reset_peak_memory(device)

    decoder = Decoder(model, params, script, forced=context.checking)
    prefill = runtime.Captured(decoder.prefill) if params.cuda_graph else decoder.prefill
    decode = runtime.Captured(decoder.decode) if params.cuda_graph else decoder.decode
    first_token_seconds: list[float] = []

    def step() -> torch.Tensor:
        started = time.perf_counter()
        prefill()
        runtime.synchronize(device)
        first_token_seconds.append(time.perf_counter() - started)
        for _ in range(params.new_tokens - 1):
            decode()
        return thinned(decoder.scores)

    def report(seconds: list[float]) -> dict[str, Reading]:
        if params.output and context.rank == 0:
            reports.write_texts(params.output, tokenizer.batch_decode(decoder.tokens))
        return reports.generation(params, seconds, first_token_seconds)

    return Workload(
        step=step,
        items=params.batch_size * params.new_tokens,
        precision=params.precision,
        flops=params.flops(shape, decoder.prompt_len),
        compiles=params.compile or params.cuda_graph,
        report=report,
    )


def load_model(params: Generate, device: torch.device) -> Any:
    model = models.load(transformers.AutoModelForCausalLM, params, device, dropout=False, fused_attention=True)
    return model.to(runtime.DTYPES[params.precision]).eval().requires_grad_(False)


def load_tokenizer(params: common.Generate) -> Any:
    """Return the tokenizer, or None where the case has no text."""
    if not params.needs_tokenizer:
        return None
    return transformers.AutoTokenizer.from_pretrained(params.tokenizer or params.weights)


def make_script(params: common.Generate, vocab: int, tokenizer: Any = None) -> torch.Tensor:
    """Return a row for each query: its prompt, followed by random tokens where the new ones will go."""
    text_ids = tokenizer(params.prompt).input_ids if params.prompt else []
    if text_ids and max(text_ids) >= vocab:
        raise ValueError(f"tokenizer: it gives token {max(text_ids)}, and the model has only {vocab}")
    length = (len(text_ids) or params.prompt_len) + params.new_tokens
    script = torch.randint(vocab, (params.batch_size, length), generator=torch.Generator().manual_seed(params.seed))
    script[:, : len(text_ids)] = torch.tensor(text_ids)
    return script


def thinned(scores: torch.Tensor) -> torch.Tensor:
    """Keep as many evenly spaced scores as a fingerprint holds unchanged. A summary of more would blur a wrong one."""
    return scores.flatten()[:: math.ceil(scores.numel() / MOST)]


def sample(logits: torch.Tensor, params: Generate) -> torch.Tensor:
    """Draw one token for each row, as a column. This never waits for the device, so it can be captured."""
    if params.top_k == 1:
        return logits.argmax(-1, keepdim=True)
    vocab = logits.shape[-1]
    best_logits, best_tokens = logits.topk(min(params.top_k or vocab, vocab))
    probabilities = (best_logits.float() / params.temperature).softmax(-1)
    if params.top_p < 1:
        mass_of_better_tokens = probabilities.cumsum(-1) - probabilities
        probabilities = probabilities * (mass_of_better_tokens < params.top_p)
    # The largest ratio of probability to exponential noise is a fair draw. This is the Gumbel-max trick.
    noise = torch.empty_like(probabilities).exponential_()
    return best_tokens.gather(-1, (probabilities / noise).argmax(-1, keepdim=True))


class Decoder:
    """Writes new tokens into `tokens`. All its state is on the device, so a captured call can be replayed.

    Chosen tokens would make poor outputs to compare, because rounding can flip a near tie and with it all the tokens
    that follow. So `scores` holds the log-probabilities of the script's random tokens. Only the first position is
    scored, which no choice precedes. A checking launch is `forced` to follow the script, and scores every position.
    """

    def __init__(self, model: Any, params: Generate, script: torch.Tensor, forced: bool) -> None:
        self._model = model
        self._params = params
        self._script = script
        self._forced = forced
        self.tokens = script.clone()
        self.prompt_len = script.shape[1] - params.new_tokens
        self.scores = torch.zeros(params.batch_size, params.new_tokens if forced else 1, device=script.device)

        slots = round_up(script.shape[1], _SLOT_MULTIPLE)
        self._positions = torch.arange(slots, device=script.device)
        self._newest_position = self._positions[:1].clone()
        self._cache: Any = transformers.StaticCache(model.config, slots) if params.static_cache else None
        self._read_one: Callable[..., torch.Tensor] = self._read
        if params.compile:
            self._read_one = runtime.compiled(self._read, params)

    @torch.no_grad()
    def prefill(self) -> None:
        """Start afresh: read the prompts, and add the first new token."""
        if self._params.static_cache:
            self._cache.reset()
        else:
            self._cache = transformers.DynamicCache(config=self._model.config)
        self._newest_position.fill_(self.prompt_len - 1)
        logits = self._read(self._positions[: self.prompt_len])
        self._append(logits, score=True)

    @torch.no_grad()
    def decode(self) -> None:
        """Read the newest token, and add the next."""
        logits = self._read_one(self._newest_position)
        self._append(logits, score=self._forced)

    def _read(self, positions: torch.Tensor) -> torch.Tensor:
        """Read the tokens at these positions into the cache, and return the logits of the token that follows."""
        mask = None
        if self._params.static_cache:
            may_attend = self._positions <= positions[:, None]
            mask = torch.where(may_attend, 0.0, -torch.inf).to(self._model.dtype)[None, None]
        output = self._model.transformer(
            input_ids=self.tokens[:, positions],
            position_ids=positions[None],
            attention_mask=mask,
            past_key_values=self._cache,
            use_cache=True,
        )
        return self._model.lm_head(output.last_hidden_state[:, -1])

    def _append(self, logits: torch.Tensor, score: bool) -> None:
        self._newest_position += 1
        if score:
            scripted_tokens = self._script[:, self._newest_position]
            scores = logits.float().log_softmax(-1).gather(-1, scripted_tokens)
            self.scores.index_copy_(1, self._newest_position - self.prompt_len, scores)
        if not self._forced:
            self.tokens.index_copy_(1, self._newest_position, sample(logits, self._params))
