"""MiniCPM's mixture-of-experts model, for inference."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from . import Moe
from .runtime import DTYPES


def random(params: Moe, *size: int, scale: float = 0.02) -> Tensor:
    """Drawn in fp32 and then rounded, so that every precision has the same model."""
    return torch.randn(size).mul_(scale).to(DTYPES[params.precision])


def _norm(hidden: Tensor, weight: Tensor, params: Moe) -> Tensor:
    return functional.rms_norm(hidden, weight.shape, weight, params.rms_norm_eps)


def _gated(both: Tensor) -> Tensor:
    gate, up = both.chunk(2, -1)
    return functional.silu(gate) * up


def _grouped_products(rows: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    return functional.grouped_mm(rows, weights.mT, offs=ends)


@torch.library.custom_op("nightbench::plain_products", mutates_args=())
def _plain_products(rows: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """The same with an ordinary product for each expert. As an operator, its varying sizes don't break a compile."""
    results, cuts = _no_products(rows, weights, ends), ends[:-1].tolist()
    for part, weight, result in zip(rows.tensor_split(cuts), weights, results.tensor_split(cuts), strict=True):
        torch.mm(part, weight.T, out=result)
    return results


def _no_products(rows: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    return rows.new_empty(len(rows), weights.shape[1])


_plain_products.register_fake(_no_products)


class Experts(nn.Module):
    """With `fixed_routes`, chance picks each token's experts, so that rounding cannot flip a near tie between two."""

    def __init__(self, params: Moe, fixed_routes: bool) -> None:
        super().__init__()
        self.params = params
        self.router = nn.Buffer(random(params, params.experts, params.hidden))
        self.gate_up = nn.Buffer(random(params, params.experts, 2 * params.intermediate, params.hidden))
        self.down = nn.Buffer(random(params, params.experts, params.hidden, params.intermediate))
        routes = torch.rand(params.batch_size * params.seq_len, params.experts).topk(params.top_k).indices
        self.routes = routes if fixed_routes else None

    def forward(self, hidden: Tensor) -> Tensor:
        tokens = hidden.flatten(0, 1)
        scores = functional.linear(tokens, self.router).float()
        chosen = scores.topk(self.params.top_k).indices if self.routes is None else self.routes[: len(tokens)]
        weights = scores.gather(-1, chosen).softmax(-1).to(tokens.dtype)
        mix = self._loop if self.params.kernel == "loop" else self._sorted
        return mix(tokens, chosen, weights).view_as(hidden)

    def _loop(self, tokens: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        mixed = torch.zeros_like(tokens)
        for expert in range(self.params.experts):
            rows, slots = torch.where(chosen == expert)
            inner = _gated(functional.linear(tokens[rows], self.gate_up[expert]))
            mixed.index_add_(0, rows, functional.linear(inner, self.down[expert]) * weights[rows, slots, None])
        return mixed

    def _sorted(self, tokens: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        experts, order = chosen.flatten().sort()
        every = torch.arange(self.params.experts, device=tokens.device)
        ends = torch.searchsorted(experts, every, right=True, out_int32=True)
        products, ends = (_grouped_products, ends) if self.params.kernel == "grouped" else (_plain_products, ends.cpu())
        inner = _gated(products(tokens[order // self.params.top_k], self.gate_up, ends))
        results = products(inner, self.down, ends)
        back = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=tokens.device))
        return (results[back.view_as(chosen)] * weights[..., None]).sum(1)


class Attention(nn.Module):
    def __init__(self, params: Moe) -> None:
        super().__init__()
        self.params, width = params, params.hidden // params.heads
        self.qkv = nn.Buffer(random(params, 3 * params.hidden, params.hidden))
        self.out = nn.Buffer(random(params, params.hidden, params.hidden))
        angles = torch.arange(params.seq_len).outer(params.rope_theta ** -(torch.arange(0, width, 2) / width))
        self.cos, self.sin = (part.to(self.out.dtype) for part in (angles.cos(), angles.sin()))

    def forward(self, hidden: Tensor) -> Tensor:
        length = hidden.shape[1]
        parts = functional.linear(hidden, self.qkv).unflatten(-1, (3, self.params.heads, -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4)
        query, key = self._rotated(query, length), self._rotated(key, length)
        if self.params.attention == "flash":
            with nn.attention.sdpa_kernel(nn.attention.SDPBackend.FLASH_ATTENTION):
                mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        else:
            future = torch.ones(length, length, dtype=torch.bool, device=hidden.device).triu(1)
            scores = (query * query.shape[-1] ** -0.5 @ key.mT).masked_fill(future, -torch.inf)
            mixed = scores.softmax(-1, dtype=torch.float32).to(value.dtype) @ value
        return functional.linear(mixed.transpose(1, 2).flatten(2), self.out)

    def _rotated(self, heads: Tensor, length: int) -> Tensor:
        (low, high), cos, sin = heads.chunk(2, -1), self.cos[:length], self.sin[:length]
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


class Layer(nn.Module):
    def __init__(self, params: Moe, fixed_routes: bool) -> None:
        super().__init__()
        self.params, self.attention, self.experts = params, Attention(params), Experts(params, fixed_routes)
        self.norms = nn.Buffer(torch.ones(2, params.hidden, dtype=DTYPES[params.precision]))

    def forward(self, hidden: Tensor) -> Tensor:
        scale = self.params.scale_depth / self.params.layers**0.5
        hidden = hidden + scale * self.attention(_norm(hidden, self.norms[0], self.params))
        return hidden + scale * self.experts(_norm(hidden, self.norms[1], self.params))


class Model(nn.Module):
    def __init__(self, params: Moe, fixed_routes: bool) -> None:
        super().__init__()
        self.params = params
        self.embedding = nn.Buffer(random(params, params.vocab, params.hidden))
        self.layers = nn.ModuleList(Layer(params, fixed_routes) for _ in range(params.layers))
        self.norm = nn.Buffer(torch.ones(params.hidden, dtype=DTYPES[params.precision]))

    def forward(self, ids: Tensor) -> Tensor:
        hidden = functional.embedding(ids, self.embedding) * self.params.scale_emb
        for layer in self.layers:
            hidden = layer(hidden)
        return functional.linear(_norm(hidden, self.norm, self.params), self.embedding)
