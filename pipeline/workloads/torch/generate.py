"""GPT text generation, with a growing or a static cache, on one rank or split over several."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from ...worker.contract import Context, Reading, Workload
from ...worker.fingerprint import MOST
from .. import reports
from . import Generate, labels, models, runtime


def build(params: Generate, context: Context) -> Workload:
    device = runtime.start(params, context)
    dtype = runtime.DTYPES[params.precision]
    model = models.load(transformers.AutoModelForCausalLM, params, device, dropout=False, fused=True)
    model = model.to(dtype).eval().requires_grad_(False)
    tokenizer: Any = None
    if params.prompt or params.output or params.tokenizer:
        tokenizer = transformers.AutoTokenizer.from_pretrained(params.tokenizer or params.weights)
    tokens = script(params, model.config.vocab_size, tokenizer).to(device)
    models.check_length(model.config, "new_tokens", tokens.shape[1])

    with labels.Operators() as seen:
        model(tokens[:1, :2])
    seen.check_precision(dtype)
    if context.ranks > 1:
        _split(model, device, context.ranks)
    runtime.forget_peak(device)

    decoder = Decoder(model, params, tokens, forced=context.checking)
    first, following = decoder.first, decoder.following
    if params.cuda_graph:
        first, following = runtime.Captured(first), runtime.Captured(following)
    first_token: list[float] = []

    def step() -> torch.Tensor:
        start = time.perf_counter()
        first()
        runtime.wait(device)
        first_token.append(time.perf_counter() - start)
        for _ in range(params.new_tokens - 1):
            following()
        return decoder.scores.flatten()[:: math.ceil(decoder.scores.numel() / MOST)]

    def report(seconds: list[float]) -> dict[str, Reading]:
        if params.output and context.rank == 0:
            reports.write(params.output, "".join(f"{text}\n" for text in tokenizer.batch_decode(decoder.tokens)))
        return reports.generation(params, seconds, first_token[-len(seconds) :])

    return Workload(
        step=step,
        items=params.batch_size * params.new_tokens,
        precision=params.precision,
        flops=params.flops(models.shape_of(model.config), decoder.prompt_len),
        compiles=params.compile or params.cuda_graph,
        report=report,
    )


def script(params: Generate, vocab: int, tokenizer: Any = None) -> torch.Tensor:
    """The prompts, followed by random tokens where the new ones will go."""
    text = tokenizer(params.prompt).input_ids if params.prompt else []
    if text and max(text) >= vocab:
        raise ValueError(f"tokenizer: it gives token {max(text)}, and the model has only {vocab}")
    size = (params.batch_size, (len(text) or params.prompt_len) + params.new_tokens)
    tokens = torch.randint(vocab, size, generator=torch.Generator().manual_seed(params.seed))
    tokens[:, : len(text)] = torch.tensor(text)
    return tokens


def sample(logits: torch.Tensor, params: Generate) -> torch.Tensor:
    """One token for each row, as a column. It never waits for the device, so it can be captured."""
    if params.top_k == 1:
        return logits.argmax(-1, keepdim=True)
    best, tokens = logits.topk(min(params.top_k or logits.shape[-1], logits.shape[-1]))
    chances = (best.float() / params.temperature).softmax(-1)
    if params.top_p < 1:
        chances = chances * (chances.cumsum(-1) - chances < params.top_p)
    return tokens.gather(-1, (chances / torch.empty_like(chances).exponential_()).argmax(-1, keepdim=True))


class Decoder:
    """Fills `tokens` in place. All its state is on the device, so a captured call can be replayed.

    Rounding flips a near tie, and all the tokens after it, so tokens make a poor fingerprint. `scores` are
    log-probabilities, which move smoothly: of the script's tokens at every position where the decoder is `forced` to
    follow the script, and otherwise at the first position, which no choice precedes.
    """

    def __init__(self, model: Any, params: Generate, tokens: torch.Tensor, forced: bool) -> None:
        self.tokens, self.prompt_len = tokens, tokens.shape[1] - params.new_tokens
        self.scores = torch.zeros(params.batch_size, params.new_tokens if forced else 1, device=tokens.device)
        self._model, self._params, self._forced, self._script = model, params, forced, tokens.clone()
        self._slots = torch.arange(tokens.shape[1] + -tokens.shape[1] % 16, device=tokens.device)  # as kernels like
        self._last = self._slots[:1].clone()  # the position of the newest token
        self._cache: Any = transformers.StaticCache(model.config, len(self._slots)) if params.static_cache else None
        self._decode: Callable[..., torch.Tensor] = runtime.compiled(self._logits) if params.compile else self._logits

    @torch.no_grad()
    def first(self) -> None:
        if self._params.static_cache:
            self._cache.reset()
        else:
            self._cache = transformers.DynamicCache(config=self._model.config)
        self._last.fill_(self.prompt_len - 1)
        self._append(self._logits(self._slots[: self.prompt_len]), score=True)

    @torch.no_grad()
    def following(self) -> None:
        self._append(self._decode(self._last), score=self._forced)

    def _logits(self, positions: torch.Tensor) -> torch.Tensor:
        mask = None
        if self._params.static_cache:
            mask = torch.where(self._slots <= positions[:, None], 0.0, -torch.inf).to(self._model.dtype)[None, None]
        inputs = {"input_ids": self.tokens[:, positions], "position_ids": positions[None], "attention_mask": mask}
        hidden = self._model.transformer(**inputs, past_key_values=self._cache, use_cache=True).last_hidden_state
        return self._model.lm_head(hidden[:, -1])

    def _append(self, logits: torch.Tensor, score: bool) -> None:
        self._last += 1
        if score:
            scores = logits.float().log_softmax(-1).gather(-1, self._script[:, self._last])
            self.scores.index_copy_(1, self._last - self.prompt_len, scores)
        if not self._forced:
            self.tokens.index_copy_(1, self._last, sample(logits, self._params))


def _split(model: Any, device: torch.device, ranks: int) -> None:
    """Tensor parallelism: each rank keeps its share of the heads and of the feed-forward units."""
    if model.config.n_head % ranks:
        raise ValueError(f"tensor_parallel: must divide the model's {model.config.n_head} heads")
    mesh = init_device_mesh(device.type, (ranks,))
    # Queries, keys and values lie in one matrix. Reordered, each rank's slice of it holds some of all three.
    by_rank = torch.arange(3 * model.config.n_embd, device=device).view(3, ranks, -1).transpose(0, 1).flatten()
    for block in model.transformer.h:
        attention, mlp = block.attn, block.mlp
        attention.c_attn, attention.c_proj = _linear(attention.c_attn, by_rank), _linear(attention.c_proj)
        mlp.c_fc, mlp.c_proj = _linear(mlp.c_fc), _linear(mlp.c_proj)
        attention.split_size //= ranks
        plan = {"attn.c_attn": ColwiseParallel(), "mlp.c_fc": ColwiseParallel(), "*.c_proj": RowwiseParallel()}
        parallelize_module(block, mesh, plan)


def _linear(conv: Any, outputs: Any = slice(None)) -> nn.Linear:
    """GPT-2's Conv1D as the Linear that torch knows how to split."""
    linear = nn.Linear(*conv.weight.shape, device="meta")
    linear.weight = nn.Parameter(conv.weight.T[outputs].contiguous(), requires_grad=False)
    linear.bias = nn.Parameter(conv.bias[outputs], requires_grad=False)
    return linear
