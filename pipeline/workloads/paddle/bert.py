"""BERT's pre-training data and loss, and the fused forms of its layers."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import paddle
from paddle.distributed.fleet.utils import recompute
from paddle.incubate.nn.functional import fused_linear
from paddle.nn import functional
from paddlenlp.transformers import BertForPretraining

from ...worker.contract import Unsupported
from ..batches import FIRST_WORD, IGNORED, MASK, Batch
from . import Pretrain, runtime

HALF_TOO = ("softmax", "layer_norm", "gelu")


class Synthetic(paddle.io.IterableDataset):
    """One rank's micro-batches, from step `done` on. As in BERT's own data, one sequence in ten is short."""

    def __init__(self, params: Pretrain, vocab: int, rank: int, done: int) -> None:
        self._params, self._vocab, self._rank, self._done = params, vocab, rank, done

    def __iter__(self) -> Iterator[tuple]:
        params = self._params
        for step in itertools.count(self._done):
            whole = self._global_batch(step % params.BATCHES_AN_EPOCH)
            for part in range(self._rank * params.passes, (self._rank + 1) * params.passes):
                yield tuple(each[part * params.micro_batch : (part + 1) * params.micro_batch] for each in whole)

    def _global_batch(self, index: int) -> Batch:
        params, random = self._params, np.random.default_rng([self._params.seed, index])
        size, places = (params.batch_size, params.seq_len), np.arange(params.seq_len)
        short = random.integers(params.masked, params.seq_len + 1, (params.batch_size, 1))
        lengths = np.where(random.random(short.shape) < 0.1, short, params.seq_len)
        real = places < lengths
        words = random.integers(FIRST_WORD, self._vocab, size) * real
        masked = (random.random(size) - real).argsort().argsort() < params.masked
        return Batch(
            ids=np.where(masked, MASK, words),
            token_types=((places >= lengths // 2) & real).astype("int64"),
            attention_mask=real.astype("int64"),
            next_sentence=random.integers(2, size=params.batch_size),
            masked_labels=np.where(masked, words, IGNORED),
        )


class Bert(paddle.nn.Layer):
    """Gives a micro-batch's loss. It can be built in a static program too."""

    def __init__(self, config: Any, params: Pretrain) -> None:
        super().__init__()
        self.model, self._masked = BertForPretraining(config), params.masked
        self._recomputed = params.recomputed(config.num_hidden_layers)
        for layer in self.model.bert.encoder.layers[: self._recomputed]:  # PaddleNLP's own switch takes all or none
            layer.forward = partial(_recomputing, layer.forward)
        for layer in self.sublayers():
            if isinstance(layer, paddle.nn.LayerNorm):
                layer._epsilon = config.layer_norm_eps
            elif isinstance(layer, paddle.nn.Linear) and params.fused_gemm_epilogue:
                layer.forward = partial(_fused_linear, layer)
            elif isinstance(layer, paddle.nn.MultiHeadAttention) and params.fused_attention:
                layer.forward = partial(_flash_attention, layer, runtime.DTYPES[params.precision])

    @property
    def kept_in_fp32(self) -> list[paddle.nn.Layer]:
        """The embeddings, and the head that shares them."""
        return [self.model.bert.embeddings, self.model.cls.predictions]

    def forward(self, ids: Any, token_types: Any, attention_mask: Any, next_sentence: Any, masked_labels: Any) -> Any:
        labels, places = paddle.topk(masked_labels, self._masked)
        places = places + paddle.arange(ids.shape[0]).unsqueeze(1) * ids.shape[1]
        words, follows = self.model(ids, token_types, attention_mask=attention_mask, masked_positions=places.flatten())
        masked = functional.cross_entropy(words.astype("float32"), labels.flatten())
        return masked + functional.cross_entropy(follows.astype("float32"), next_sentence)

    def check_recomputes(self, params: Pretrain) -> None:
        calls: list[object] = []
        layers = self.model.bert.encoder.layers
        hooks = [layer.linear1.register_forward_pre_hook(lambda *_: calls.append(1)) for layer in layers]
        with runtime.autocast(params):  # or flash attention's half output would meet fp32 weights
            pooled = self.model.bert(paddle.ones([1, params.seq_len], "int64"))[1]
        pooled.sum().backward()
        for hook in hooks:
            hook.remove()
        self.clear_gradients(set_to_zero=False)
        if (again := len(calls) - len(layers)) != self._recomputed:
            raise Unsupported(f"the backward pass recomputed {again} layers, not {self._recomputed}")


def _recomputing(forward: Any, hidden: Any, src_mask: Any, **_unused: Any) -> Any:
    return recompute(forward, hidden, src_mask)


def _fused_linear(layer: Any, hidden: Any) -> Any:
    return fused_linear(hidden, layer.weight, layer.bias)


def _flash_attention(layer: Any, dtype: str, hidden: Any, _key: Any, _value: Any, mask: Any, _cache: Any) -> Any:
    """The kernel by name, since `scaled_dot_product_attention` would fall back to plain products."""
    batch, length, _ = hidden.shape
    size = [batch, length, layer.num_heads, layer.head_dim]
    query, key, value = [
        each(hidden).astype(dtype).reshape(size) for each in (layer.q_proj, layer.k_proj, layer.v_proj)
    ]
    mask = mask.astype(dtype).expand([batch, 1, length, length])
    # No fixed seed, not causal, no softmax returned, not a test, and no named generator.
    mixed = paddle._C_ops.flash_attn(query, key, value, None, mask, layer.dropout, False, False, False, "")[0]
    return layer.out_proj(mixed.reshape([batch, length, layer.embed_dim]))
