"""MiniCPM's mixture-of-experts model, for inference."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..models import INITIAL_WEIGHT_STD
from . import Moe
from .runtime import DTYPES


def random_tensor(params: Moe, *size: int, std: float = INITIAL_WEIGHT_STD) -> Tensor:
    """Draw numbers in fp32 and then round them, so that every precision has the same model."""
    return torch.randn(size).mul_(std).to(DTYPES[params.precision])


def _norm(hidden: Tensor, weight: Tensor, params: Moe) -> Tensor:
    return functional.rms_norm(hidden, weight.shape, weight, params.rms_norm_eps)


def _swiglu(gate_and_up: Tensor) -> Tensor:
    gate, up = gate_and_up.chunk(2, -1)
    return functional.silu(gate) * up


def _grouped_products(rows: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """Multiply each expert's run of rows by its weights, all in one kernel. `ends` says where each run ends."""
    return functional.grouped_mm(rows, weights.mT, offs=ends)


@torch.library.custom_op("nightbench::plain_products", mutates_args=())
def _plain_products(rows: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """Do the same with an ordinary product for each expert. Inside an operator, the varying sizes break no compile."""
    results = _empty_results(rows, weights, ends)
    cuts = ends[:-1].tolist()
    for part, weight, result in zip(rows.tensor_split(cuts), weights, results.tensor_split(cuts), strict=True):
        torch.mm(part, weight.T, out=result)
    return results


def _empty_results(rows: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    return rows.new_empty(len(rows), weights.shape[1])


_plain_products.register_fake(_empty_results)


class Experts(nn.Module):
    """The block of experts: a router, and a gated feed-forward network for each expert.

    With `fixed_routes`, each token's experts are drawn by chance, so that rounding cannot flip a near tie between two.
    """

    def __init__(self, params: Moe, fixed_routes: bool) -> None:
        super().__init__()
        self.params = params
        self.router = nn.Buffer(random_tensor(params, params.experts, params.hidden))
        self.gate_up = nn.Buffer(random_tensor(params, params.experts, 2 * params.intermediate, params.hidden))
        self.down = nn.Buffer(random_tensor(params, params.experts, params.hidden, params.intermediate))
        # The routes are drawn either way, so that the weights that are drawn after them are the same.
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
        """Run the experts one by one. `chosen` and `weights` have the shape [tokens, top_k]."""
        mixed = torch.zeros_like(tokens)
        for expert in range(self.params.experts):
            rows, slots = torch.where(chosen == expert)
            inner = _swiglu(functional.linear(tokens[rows], self.gate_up[expert]))
            mixed.index_add_(0, rows, functional.linear(inner, self.down[expert]) * weights[rows, slots, None])
        return mixed

    def _sorted(self, tokens: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        """Sort the tokens by expert, so that each expert's rows lie together, and multiply those runs."""
        sorted_experts, order = chosen.flatten().sort()
        all_experts = torch.arange(self.params.experts, device=tokens.device)
        ends = torch.searchsorted(sorted_experts, all_experts, right=True, out_int32=True)
        if self.params.kernel == "grouped":
            products = _grouped_products
        else:
            products, ends = _plain_products, ends.cpu()
        rows = tokens[order // self.params.top_k]
        inner = _swiglu(products(rows, self.gate_up, ends))
        results = products(inner, self.down, ends)
        inverse_order = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=tokens.device))
        by_token_and_choice = results[inverse_order.view_as(chosen)]
        return (by_token_and_choice * weights[..., None]).sum(1)


class Attention(nn.Module):
    """Causal attention with rotary position embeddings."""

    def __init__(self, params: Moe) -> None:
        super().__init__()
        self.params = params
        self.qkv = nn.Buffer(random_tensor(params, 3 * params.hidden, params.hidden))
        self.out = nn.Buffer(random_tensor(params, params.hidden, params.hidden))
        head_size = params.hidden // params.heads
        frequencies = params.rope_theta ** -(torch.arange(0, head_size, 2) / head_size)
        angles = torch.arange(params.seq_len).outer(frequencies)
        self.cos = angles.cos().to(self.out.dtype)
        self.sin = angles.sin().to(self.out.dtype)

    def forward(self, hidden: Tensor) -> Tensor:
        length = hidden.shape[1]
        parts = functional.linear(hidden, self.qkv).unflatten(-1, (3, self.params.heads, -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4)  # Each is [sequences, heads, tokens, head size].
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
        """Turn each pair of a head's numbers, one from either half, by the angle of its token's position."""
        low, high = heads.chunk(2, -1)
        cos, sin = self.cos[:length], self.sin[:length]
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


class Layer(nn.Module):
    """A decoder layer. MiniCPM scales each residual branch down, the more so the deeper the model is."""

    def __init__(self, params: Moe, fixed_routes: bool) -> None:
        super().__init__()
        self.params = params
        self.attention = Attention(params)
        self.experts = Experts(params, fixed_routes)
        self.norms = nn.Buffer(torch.ones(2, params.hidden, dtype=DTYPES[params.precision]))

    def forward(self, hidden: Tensor) -> Tensor:
        scale = self.params.scale_depth / self.params.layers**0.5
        hidden = hidden + scale * self.attention(_norm(hidden, self.norms[0], self.params))
        return hidden + scale * self.experts(_norm(hidden, self.norms[1], self.params))


class Model(nn.Module):
    """From token ids to logits. The output layer shares the embedding's weights."""

    def __init__(self, params: Moe, fixed_routes: bool) -> None:
        super().__init__()
        self.params = params
        self.embedding = nn.Buffer(random_tensor(params, params.vocab, params.hidden))
        self.layers = nn.ModuleList(Layer(params, fixed_routes) for _ in range(params.layers))
        self.norm = nn.Buffer(torch.ones(params.hidden, dtype=DTYPES[params.precision]))

    def forward(self, ids: Tensor) -> Tensor:
        hidden = functional.embedding(ids, self.embedding) * self.params.scale_emb
        for layer in self.layers:
            hidden = layer(hidden)
        return functional.linear(_norm(hidden, self.norm, self.params), self.embedding)
