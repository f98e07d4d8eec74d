"""Decode through a pipeline: each rank holds a run of layers, with their keys and values.

PaddleNLP's own GPTForCausalLMPipe keeps no keys and values, so it would read the whole text again for each token.
"""

from collections.abc import Callable
from typing import Any

import paddle
import paddle.distributed as dist

from .. import Generate, runtime
from .decoding import DECISIVE_SCORE, Script, sample


class PipelineDecoder:
    """One stage. For each token, the micro-batches pass from stage to stage, and the last one samples for all."""

    def __init__(self, model: Any, script: Script, params: Generate, groups: Any) -> None:
        self._model = model
        self._script = script
        self._params = params
        self._groups = groups
        self._pipeline = groups.get_pipe_parallel_group()
        self._stage = groups.get_stage_id()
        self._is_last_stage = self._stage == params.pipeline_parallel - 1

    @paddle.no_grad()
    def generate(self, after_token: Callable[[], None]) -> tuple[paddle.Tensor, paddle.Tensor]:
        micro_batches = self._params.batch_size // self._params.micro_batch
        caches = [[None] * len(self._model.gpt.decoder.layers) for _ in range(micro_batches)]
        unread, position = self._script.prompts, 0
        tokens = []
        for _ in range(self._params.new_tokens):
            parts = zip(unread.split(micro_batches), caches, strict=True)
            hidden = paddle.concat([self._run_stage(ids, position, cache) for ids, cache in parts])
            position += unread.shape[1]
            unread = self._agree_on_tokens(hidden)
            tokens.append(unread)
            after_token()
        scores = self._script.take_scores()
        self._share_from_last_stage(scores)
        return paddle.concat(tokens, axis=1), scores

    def _run_stage(self, ids: paddle.Tensor, start: int, cache: list[Any]) -> paddle.Tensor:
        """Read the tokens from the position `start` on into the cache, and return the hidden state of the last."""
        gpt = self._model.gpt
        end = start + ids.shape[1]
        if self._stage == 0:
            hidden = gpt.embeddings(ids, paddle.arange(start, end).expand(ids.shape))
        else:
            hidden = paddle.empty([*ids.shape, gpt.config.hidden_size], runtime.DTYPES[self._params.precision])
            dist.recv(hidden, self._pipeline.ranks[self._stage - 1], self._pipeline)
        may_attend = gpt.bias[:, :, start:end, :end]  # This is PaddleNLP's name for its causal triangle of ones.
        mask = (1.0 - may_attend) * -DECISIVE_SCORE
        for index, layer in enumerate(gpt.decoder.layers):
            hidden, cache[index] = layer(hidden, mask, use_cache=True, past_key_value=cache[index])
        if not self._is_last_stage:
            dist.send(hidden, self._pipeline.ranks[self._stage + 1], self._pipeline)
        return hidden[:, -1]

    def _agree_on_tokens(self, hidden: paddle.Tensor) -> paddle.Tensor:
        """Sample the next tokens on the last stage, and return them on every rank."""
        if self._is_last_stage:
            logits = self._model.lm_head(self._model.gpt.decoder.norm(hidden))
            tokens = sample(self._script.score_and_steer(logits), self._params)
            if self._params.tensor_parallel > 1:
                first_rank = self._groups.get_model_parallel_group_src_rank()
                dist.broadcast(tokens, first_rank, self._groups.get_model_parallel_group())
        else:
            tokens = paddle.zeros([self._params.batch_size, 1], "int64")
        self._share_from_last_stage(tokens)
        return tokens

    def _share_from_last_stage(self, tensor: paddle.Tensor) -> None:
        dist.broadcast(tensor, self._pipeline.ranks[-1], self._pipeline)
