"""BERT's pre-training loss, and the fused and recomputing forms of its layers."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import paddle
from paddle.distributed.fleet.utils import recompute
from paddle.incubate.nn.functional import fused_linear
from paddle.nn import functional
from paddlenlp.transformers import BertForPretraining

from ....worker.contract import Unsupported
from ...batches import IGNORED
from .. import Pretrain, runtime

# NVIDIA's BERT runs these in half precision too, where Paddle's own lists would keep them in fp32.
_ALSO_IN_HALF = ("softmax", "layer_norm", "gelu")


def autocast(params: Pretrain) -> AbstractContextManager:
    return runtime.autocast(params, pure=params.pure_half, also_in_half=_ALSO_IN_HALF)


class Bert(paddle.nn.Layer):
    """Computes the loss of a micro-batch. It can be built in a static program too."""

    def __init__(self, config: Any, params: Pretrain, most_masked: int) -> None:
        super().__init__()
        self.model = BertForPretraining(config)
        self._most_masked = most_masked
        self._recomputed_layers = params.recomputed_layers(config.num_hidden_layers)
        # PaddleNLP's own switch recomputes all layers or none.
        for layer in self.model.bert.encoder.layers[: self._recomputed_layers]:
            layer.forward = partial(_recomputing, layer.forward)
        for layer in self.sublayers():
            if isinstance(layer, paddle.nn.LayerNorm):
                layer._epsilon = config.layer_norm_eps  # PaddleNLP does not pass it to every norm.
            elif isinstance(layer, paddle.nn.Linear) and params.fused_gemm_epilogue:
                layer.forward = partial(_fused_linear, layer)
            elif isinstance(layer, paddle.nn.MultiHeadAttention) and params.fused_attention:
                layer.forward = partial(_flash_attention, layer, runtime.DTYPES[params.precision])

    @property
    def kept_in_fp32(self) -> list[paddle.nn.Layer]:
        """The layers that `pure_half` leaves alone: the embeddings, and the head that shares their weights."""
        return [self.model.bert.embeddings, self.model.cls.predictions]

    def forward(
        self, ids: Any, token_types: Any, attention_mask: Any, next_sentence: Any, masked_labels: Any, mean_masked: Any
    ) -> Any:
        """Take the fields of a Batch. Words are predicted at the masked tokens alone."""
        sequences, length = ids.shape
        # IGNORED is below every real label, so this picks all the masked tokens and keeps the shape fixed.
        labels, positions = paddle.topk(masked_labels, self._most_masked)
        flat_positions = (positions + paddle.arange(sequences).unsqueeze(1) * length).flatten()
        word_logits, sentence_logits = self.model(
            ids, token_types, attention_mask=attention_mask, masked_positions=flat_positions
        )
        word_loss = functional.cross_entropy(
            word_logits.astype("float32"), labels.flatten(), ignore_index=IGNORED, reduction="sum"
        )
        sentence_loss = functional.cross_entropy(sentence_logits.astype("float32"), next_sentence)
        return word_loss / mean_masked.sum() + sentence_loss

    def check_recomputes(self, params: Pretrain) -> None:
        """Count the layers' calls in a trial pass, to prove that just as many run again as were asked for."""
        calls: list[object] = []
        layers = self.model.bert.encoder.layers
        hooks = [layer.linear1.register_forward_pre_hook(lambda called, _: calls.append(called)) for layer in layers]
        with runtime.autocast(params):  # Without it, flash attention's half output would meet fp32 weights.
            _, pooled = self.model.bert(paddle.ones([1, params.seq_len], "int64"))
        pooled.sum().backward()
        for hook in hooks:
            hook.remove()
        self.clear_gradients(set_to_zero=False)
        recomputed = len(calls) - len(layers)
        if recomputed != self._recomputed_layers:
            raise Unsupported(f"the backward pass recomputed {recomputed} layers, not {self._recomputed_layers}")


def _recomputing(forward: Any, hidden: Any, src_mask: Any, **_unused: Any) -> Any:
    return recompute(forward, hidden, src_mask)


def _fused_linear(layer: Any, hidden: Any) -> Any:
    return fused_linear(hidden, layer.weight, layer.bias)


def _flash_attention(layer: Any, dtype: str, hidden: Any, _key: Any, _value: Any, mask: Any, _cache: Any) -> Any:
    """Call the flash kernel by name, because `scaled_dot_product_attention` would fall back to plain products."""
    sequences, length, _ = hidden.shape
    by_head = [sequences, length, layer.num_heads, layer.head_dim]
    query = layer.q_proj(hidden).astype(dtype).reshape(by_head)
    key = layer.k_proj(hidden).astype(dtype).reshape(by_head)
    value = layer.v_proj(hidden).astype(dtype).reshape(by_head)
    mixed, *_ = paddle._C_ops.flash_attn(
        query,
        key,
        value,
        None,  # fixed_seed_offset
        mask.astype(dtype).expand([sequences, 1, length, length]),
        layer.dropout,
        False,  # causal
        False,  # return_softmax
        False,  # is_test
        "",  # rng_name
    )
    return layer.out_proj(mixed.reshape([sequences, length, layer.embed_dim]))
