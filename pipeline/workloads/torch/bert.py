"""BERT's pre-training loss over transformers' weights, with the switches that transformers' own layers lack."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from ..batches import FIRST_WORD, IGNORED, MASK, Batch
from . import Pretrain, runtime


def synthetic(params: Pretrain, vocab: int) -> Batch:
    """An epoch of global batches. As in BERT's own data, one sequence in ten is short."""
    random = torch.Generator().manual_seed(params.seed)
    size, length = (params.BATCHES_AN_EPOCH, params.batch_size), params.seq_len
    short = torch.randint(params.masked, length + 1, (*size, 1), generator=random)
    lengths = torch.where(torch.rand((*size, 1), generator=random) < 0.1, short, length)
    real = torch.arange(length) < lengths
    words = torch.randint(FIRST_WORD, vocab, (*size, length), generator=random) * real
    picks = (torch.rand(words.shape, generator=random) + real).topk(params.masked).indices
    masked = torch.zeros_like(real).scatter_(-1, picks, True)
    return Batch(
        ids=words.masked_fill(masked, MASK),
        token_types=((torch.arange(length) >= lengths // 2) & real).long(),
        attention_mask=real,
        next_sentence=torch.randint(2, size, generator=random),
        masked_labels=words.masked_fill(~masked, IGNORED),
    )


class Layer(nn.Module):
    """Runs wholly in the case's precision. Autocast would do softmax and layer norm in fp32."""

    def __init__(self, layer: Any, config: Any, params: Pretrain, recomputes: bool) -> None:
        super().__init__()
        self.params, self.dtype, self.heads = params, runtime.DTYPES[params.precision], config.num_attention_heads
        self.attention_dropout, self.dropout = config.attention_probs_dropout_prob, config.hidden_dropout_prob
        attention = layer.attention.self
        self.query, self.key, self.value = attention.query, attention.key, attention.value
        self.mix, self.mix_norm = layer.attention.output.dense, layer.attention.output.LayerNorm
        self.up, self.activation = layer.intermediate.dense, layer.intermediate.intermediate_act_fn
        self.down, self.down_norm = layer.output.dense, layer.output.LayerNorm
        self.recomputes = recomputes
        self.run: Callable[..., Tensor] = Layer.encode

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            if self.recomputes:
                return checkpoint(self.run, self, hidden, mask, use_reentrant=False)
            return self.run(self, hidden, mask)

    def encode(self, hidden: Tensor, mask: Tensor) -> Tensor:
        parts = self._linear(hidden, self.query, self.key, self.value).unflatten(-1, (3, self.heads, -1))
        query, key, value = (part.transpose(1, 2) for part in parts.unbind(2))
        if self.params.fused_attention:
            mixed = functional.scaled_dot_product_attention(query, key, value, mask, self.attention_dropout)
        else:
            scores = query @ key.mT * query.shape[-1] ** -0.5 + mask
            mixed = functional.dropout(scores.softmax(-1), self.attention_dropout) @ value
        hidden = self._add(hidden, self._linear(mixed.transpose(1, 2).flatten(2), self.mix), self.mix_norm)
        return self._add(
            hidden, self._linear(self.activation(self._linear(hidden, self.up)), self.down), self.down_norm
        )

    def _linear(self, hidden: Tensor, *linears: nn.Linear) -> Tensor:
        weight, bias = (self._joined([getattr(each, name) for each in linears]) for name in ("weight", "bias"))
        return functional.linear(hidden, weight, bias) if self.params.fused_gemm_epilogue else hidden @ weight.T + bias

    def _joined(self, tensors: list[Tensor]) -> Tensor:
        return (torch.cat(tensors) if len(tensors) > 1 else tensors[0]).to(self.dtype)

    def _add(self, hidden: Tensor, branch: Tensor, norm: nn.LayerNorm) -> Tensor:
        weight, bias = norm.weight.to(self.dtype), norm.bias.to(self.dtype)
        return functional.layer_norm(
            hidden + functional.dropout(branch, self.dropout), weight.shape, weight, bias, norm.eps
        )


class Bert(nn.Module):
    """Gives a batch's loss. The embeddings, and the heads that share them, always keep fp32 weights."""

    def __init__(self, model: Any, params: Pretrain) -> None:
        super().__init__()
        self.params, self.dtype = params, runtime.DTYPES[params.precision]
        self.embeddings, self.pooler, self.heads = model.bert.embeddings, model.bert.pooler, model.cls
        recomputed = params.recomputed(model.config.num_hidden_layers)
        self.layers = nn.ModuleList(
            Layer(layer, model.config, params, index < recomputed)
            for index, layer in enumerate(model.bert.encoder.layer)
        )
        self._embed: Callable[..., Any] = Bert.embed
        self._loss: Callable[..., Any] = Bert.loss

    def compile_parts(self) -> None:
        """All layers share one compile, and the ranks still exchange one layer's gradients during the next."""
        self._embed, self._loss = runtime.compiled(Bert.embed), runtime.compiled(Bert.loss)
        encode = runtime.compiled(Layer.encode)
        for layer in self.layers:
            layer.run = encode

    def forward(self, batch: Batch) -> Tensor:
        hidden, mask = self._embed(self, batch)
        for layer in self.layers:
            hidden = layer(hidden, mask)
        return self._loss(self, hidden, batch)

    def embed(self, batch: Batch) -> tuple[Tensor, Tensor]:
        hidden = self.embeddings(batch.ids, batch.token_types)
        return hidden.to(self.dtype), torch.where(batch.attention_mask, 0.0, -torch.inf).to(self.dtype)[:, None, None]

    def loss(self, hidden: Tensor, batch: Batch) -> Tensor:
        pooled, labels = self.pooler(hidden), batch.masked_labels
        if self.params.masked_only:
            labels, positions = labels.topk(self.params.masked)
            hidden = hidden.gather(1, positions[..., None].expand(-1, -1, hidden.shape[-1]))
        words, follows = self.heads(hidden, pooled)
        masked = functional.cross_entropy(words.flatten(0, 1).float(), labels.flatten(), ignore_index=IGNORED)
        return masked + functional.cross_entropy(follows.float(), batch.next_sentence)
