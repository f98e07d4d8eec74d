"""Decode with one static graph, which is called for each new token.

PaddleNLP's cache grows by a token in each call, so no two calls have the same shapes. This cache has a slot for every
token from the start. A call writes into its slots in place, and a mask hides the slots that lie ahead.
"""

from collections.abc import Callable
from typing import Any

import paddle
from paddle.nn import functional

from ...models import round_up
from .. import Generate, runtime
from ..compiling import Compiled
from .decoding import DECISIVE_SCORE, Script, sample

_SLOT_MULTIPLE = 16  # Matrix products are fastest on multiples of this.


class CompiledDecoder:
    """Reads the prompt eagerly, as that has a shape of its own and happens once, and all later tokens by the graph."""

    def __init__(self, model: Any, script: Script, params: Generate) -> None:
        self._script = script
        self._params = params
        slots = round_up(script.prompt_len + params.new_tokens, _SLOT_MULTIPLE)
        self._positions = paddle.arange(slots)
        for layer in model.gpt.decoder.layers:
            layer.self_attn = SlotAttention(layer.self_attn)
        self._read_prompt = NextLogits(model, slots)
        self._read_token = Compiled(NextLogits(model, slots), params)

        config = model.config
        shape = [params.batch_size, config.num_attention_heads, slots, config.hidden_size // config.num_attention_heads]
        dtype = runtime.DTYPES[params.precision]
        self._cache = [
            [paddle.zeros(shape, dtype), paddle.zeros(shape, dtype)] for _ in range(config.num_hidden_layers)
        ]

    @paddle.no_grad()
    def generate(self, after_token: Callable[[], None]) -> tuple[paddle.Tensor, paddle.Tensor]:
        prompt_len = self._script.prompt_len
        logits, self._cache = self._read_prompt(self._script.prompts, self._positions[:prompt_len], self._cache)
        tokens = [self._choose(logits)]
        after_token()
        for position in range(prompt_len, prompt_len + self._params.new_tokens - 1):
            logits, self._cache = self._read_token(tokens[-1], self._positions[position : position + 1], self._cache)
            tokens.append(self._choose(logits))
            after_token()
        return paddle.concat(tokens, axis=1), self._script.take_scores()

    def _choose(self, logits: paddle.Tensor) -> paddle.Tensor:
        logits = self._script.score_and_steer(logits)
        if self._params.top_k == 1:  # Sampling would give the same token, and make the host wait for the device.
            return logits.argmax(axis=-1, keepdim=True)
        return sample(logits, self._params)


class NextLogits(paddle.nn.Layer):
    """Reads tokens into the cache, and gives the logits of the token that follows them."""

    def __init__(self, model: Any, slots: int) -> None:
        super().__init__()
        self.model = model
        self._slots = slots
        self.eval()

    def forward(self, ids: Any, positions: Any, cache: list[list[Any]]) -> tuple[Any, list[list[Any]]]:
        """Take ids [sequences, tokens] and their positions [tokens].

        The cache is returned too, so that the result is right even if a compiler turns the writes into copies.
        """
        gpt = self.model.gpt
        hidden = gpt.embeddings(ids, positions.unsqueeze(0))
        lies_ahead = paddle.arange(self._slots).unsqueeze(0) > positions.unsqueeze(1)
        mask = lies_ahead.astype(hidden.dtype) * -DECISIVE_SCORE
        written = []
        for index, layer in enumerate(gpt.decoder.layers):
            keys, values = cache[index]
            hidden, layer_cache = layer(hidden, mask, use_cache=True, past_key_value=(keys, values, positions))
            written.append(layer_cache)
        return self.model.lm_head(gpt.decoder.norm(hidden[:, -1])), written


class SlotAttention(paddle.nn.Layer):
    """Stands in for a layer's MultiHeadAttention, with the same weights and arguments.

    Its keys and values have the shape [sequences, heads, slots, head size].
    """

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.attention = attention

    def forward(
        self, hidden: Any, _key: Any, _value: Any, mask: Any, _use_cache: Any, cache: Any, _weights: Any
    ) -> Any:
        attention = self.attention
        keys, values, positions = cache
        keys = _write_slots(keys, positions, self._by_head(attention.k_proj(hidden)))
        values = _write_slots(values, positions, self._by_head(attention.v_proj(hidden)))
        queries = self._by_head(attention.q_proj(hidden)) * attention.head_dim**-0.5
        scores = paddle.matmul(queries, keys, transpose_y=True) + mask
        mixed = paddle.matmul(functional.softmax(scores), values)
        return attention.out_proj(mixed.transpose([0, 2, 1, 3]).flatten(2)), [keys, values]

    def _by_head(self, projected: Any) -> Any:
        sequences, tokens, _ = projected.shape
        heads = projected.reshape([sequences, tokens, self.attention.num_attention_heads, self.attention.head_dim])
        return heads.transpose([0, 2, 1, 3])


def _write_slots(cache: Any, positions: Any, new: Any) -> Any:
    """Write into the cache in place. The public `put_along_axis_` does not do that in a static graph."""
    slots = positions.reshape([1, 1, -1, 1]).expand(new.shape)
    slot_axis, include_self = 2, True
    return paddle._C_ops.put_along_axis_(cache, slots, new, slot_axis, "assign", include_self)
