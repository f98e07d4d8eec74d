"""BERT's pre-training loss over transformers' weights, with the switches that transformers' own layers lack."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from ....worker.contract import Unsupported
from ...batches import IGNORED, Batch
from .. import Pretrain, labels, runtime


class Layer(nn.Module):
    """An encoder layer that runs wholly in the case's precision. Autocast would do softmax and layer norm in fp32."""

    def __init__(self, layer: Any, config: Any, params: Pretrain, recomputes: bool) -> None:
        super().__init__()
        self.params = params
        self.dtype = runtime.DTYPES[params.precision]
        self.heads = config.num_attention_heads
        self.attention_dropout = config.attention_probs_dropout_prob
        self.dropout = config.hidden_dropout_prob
        self.recomputes = recomputes

        # A checkpoint lists the weights in this order.
        self.query = layer.attention.self.query
        self.key = layer.attention.self.key
        self.value = layer.attention.self.value
        self.attention_output = layer.attention.output.dense
        self.attention_norm = layer.attention.output.LayerNorm
        self.up = layer.intermediate.dense
        self.activation = layer.intermediate.intermediate_act_fn
        self.down = layer.output.dense
        self.output_norm = layer.output.LayerNorm
        # This takes the layer as an argument, so that all layers can share one compiled function.
        self.encode_function: Callable[..., Tensor] = Layer.encode

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            if self.recomputes:
                return checkpoint(self.encode_function, self, hidden, mask, use_reentrant=False)
            return self.encode_function(self, hidden, mask)

    def encode(self, hidden: Tensor, mask: Tensor) -> Tensor:
        attended = self._linear(self._attend(hidden, mask), self.attention_output)
        hidden = self._add_and_norm(hidden, attended, self.attention_norm)
        inner = self.activation(self._linear(hidden, self.up))
        return self._add_and_norm(hidden, self._linear(inner, self.down), self.output_norm)

    def _attend(self, hidden: Tensor, mask: Tensor) -> Tensor:
        projected = self._linear(hidden, self.query, self.key, self.value).unflatten(-1, (3, self.heads, -1))
        # Each of these has the shape [sequences, heads, tokens, head size].
        query, key, value = (part.transpose(1, 2) for part in projected.unbind(2))
        if self.params.fused_attention:
            mixed = functional.scaled_dot_product_attention(query, key, value, mask, self.attention_dropout)
        else:
            scores = query @ key.mT * query.shape[-1] ** -0.5 + mask
            mixed = functional.dropout(scores.softmax(-1), self.attention_dropout) @ value
        return mixed.transpose(1, 2).flatten(2)

    def _linear(self, hidden: Tensor, *linears: nn.Linear) -> Tensor:
        """Apply one or more linear layers as a single product, with their outputs side by side."""
        weight = self._joined([linear.weight for linear in linears])
        bias = self._joined([linear.bias for linear in linears])
        if self.params.fused_gemm_epilogue:
            return functional.linear(hidden, weight, bias)
        return hidden @ weight.T + bias

    def _joined(self, tensors: list[Tensor]) -> Tensor:
        joined = torch.cat(tensors) if len(tensors) > 1 else tensors[0]
        return joined.to(self.dtype)

    def _add_and_norm(self, hidden: Tensor, branch: Tensor, norm: nn.LayerNorm) -> Tensor:
        weight, bias = norm.weight.to(self.dtype), norm.bias.to(self.dtype)
        summed = hidden + functional.dropout(branch, self.dropout)
        return functional.layer_norm(summed, weight.shape, weight, bias, norm.eps)


class Bert(nn.Module):
    """Computes the loss of a batch. The embeddings, and the heads that share them, always keep fp32 weights."""

    def __init__(self, model: Any, params: Pretrain, most_masked: int) -> None:
        super().__init__()
        self.params = params
        self.dtype = runtime.DTYPES[params.precision]
        self.most_masked = most_masked
        self.embeddings = model.bert.embeddings
        self.pooler = model.bert.pooler
        self.heads = model.cls
        recomputed = params.recomputed_layers(model.config.num_hidden_layers)
        self.layers = nn.ModuleList(
            Layer(layer, model.config, params, recomputes=index < recomputed)
            for index, layer in enumerate(model.bert.encoder.layer)
        )
        self._embed_function: Callable[..., Any] = Bert.embed
        self._loss_function: Callable[..., Any] = Bert.loss

    def compile_parts(self) -> None:
        """Compile the embeddings, one layer and the loss, each as a graph of its own.

        That way all layers share one compile, and the ranks still exchange one layer's gradients during the next.
        """
        self._embed_function = runtime.compiled(Bert.embed, self.params)
        self._loss_function = runtime.compiled(Bert.loss, self.params)
        encode = runtime.compiled(Layer.encode, self.params)
        for layer in self.layers:
            layer.encode_function = encode

    def forward(self, batch: Batch) -> Tensor:
        hidden, mask = self._embed_function(self, batch)
        for layer in self.layers:
            hidden = layer(hidden, mask)
        return self._loss_function(self, hidden, batch)

    def embed(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the first hidden state, and the mask that is added to the attention scores."""
        hidden = self.embeddings(batch.ids, batch.token_types)
        mask = torch.where(batch.attention_mask, 0.0, -torch.inf)
        return hidden.to(self.dtype), mask.to(self.dtype)[:, None, None]

    def loss(self, hidden: Tensor, batch: Batch) -> Tensor:
        pooled = self.pooler(hidden)
        word_labels = batch.masked_labels
        if self.params.masked_only:
            # IGNORED is below every real label, so this picks all the masked tokens and keeps the shape fixed.
            word_labels, positions = word_labels.topk(self.most_masked)
            hidden = hidden.gather(1, positions[..., None].expand(-1, -1, hidden.shape[-1]))
        word_logits, sentence_logits = self.heads(hidden, pooled)
        word_loss = functional.cross_entropy(
            word_logits.flatten(0, 1).float(), word_labels.flatten(), ignore_index=IGNORED, reduction="sum"
        )
        sentence_loss = functional.cross_entropy(sentence_logits.float(), batch.next_sentence)
        return word_loss / batch.mean_masked.sum() + sentence_loss

    def check_labels(self, batch: Batch) -> None:
        """Run one sequence through the layers, to prove that the precision, the kernels and recomputing take effect."""
        params = self.params
        hidden, mask = self.embed(Batch(*(tensor[:1] for tensor in batch)))
        recomputed = 0
        layers_to_try = self.layers if params.recompute else self.layers[:1]  # Without recomputing they are all alike.
        for layer in layers_to_try:
            with labels.OperatorLog() as forward, runtime.autocast(params, hidden.device):
                output = layer(hidden.detach(), mask)
            with labels.OperatorLog() as backward:
                output.sum().backward()
            layer.zero_grad()
            if backward.calls["native_layer_norm"]:  # This is an operator of the forward pass.
                recomputed += 1

        forward.check_precision(self.dtype)
        if params.fused_attention:
            forward.check_fused_attention()
        if params.fused_gemm_epilogue and not forward.calls["addmm"]:
            raise Unsupported("torch added the biases apart from their matrix products")
        asked = params.recomputed_layers(len(self.layers))
        if recomputed != asked:
            raise Unsupported(f"the backward pass recomputed {recomputed} layers, not {asked}")
