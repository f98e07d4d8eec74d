"""What all the ways of decoding share, and the plainest of them: PaddleNLP's own loop."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import paddle
from paddle.nn import functional
from paddlenlp.generation import StoppingCriteriaList, TopKProcess, TopPProcess

from .. import Generate

# A logit or an attention score this far from the others decides a softmax alone. It fits in fp16.
DECISIVE_SCORE = 1e4


class Decoder(Protocol):
    def generate(self, after_token: Callable[[], None]) -> tuple[paddle.Tensor, paddle.Tensor]:
        """Answer the script's prompts. Return the new tokens, and the script's scores."""


class Script:
    """The prompts, and a random continuation whose log-probabilities are the outputs that get compared.

    Chosen tokens would make poor outputs, because rounding can flip a near tie and with it all the tokens that follow.
    So only the first position is scored, which no choice precedes. A checking launch is `forced` to follow the
    continuation, and then every position is scored.
    """

    def __init__(self, params: Generate, vocab: int, tokenizer: Any, forced: bool) -> None:
        random = np.random.default_rng(params.seed)
        prompts = random.integers(vocab, size=(params.batch_size, params.prompt_len))
        if params.prompt:
            prompts = np.array([tokenizer(params.prompt)["input_ids"]] * params.batch_size, "int64")
            if prompts.max() >= vocab:
                raise ValueError(f"tokenizer: it gives token {prompts.max()}, and the model has only {vocab}")
        self.prompts = paddle.to_tensor(prompts)
        self.prompt_len = prompts.shape[1]
        self._continuation = paddle.to_tensor(random.integers(vocab, size=(params.new_tokens, params.batch_size, 1)))
        self._scores_shape = [params.batch_size, params.new_tokens if forced else 1]
        self._vocab = vocab
        self._forced = forced
        self._scores: list[paddle.Tensor] = []

    def score_and_steer(self, logits: paddle.Tensor) -> paddle.Tensor:
        """Take the logits of the next position, score them if that is due, and return the logits to sample from."""
        logits = logits[:, : self._vocab].astype("float32")  # The vocabulary's padding must never be chosen.
        position = len(self._scores)
        if position > 0 and not self._forced:
            return logits
        tokens = self._continuation[position]
        self._scores.append(paddle.index_sample(functional.log_softmax(logits), tokens))
        if self._forced:
            return DECISIVE_SCORE * functional.one_hot(tokens[:, 0], self._vocab)
        return logits

    def take_scores(self) -> paddle.Tensor:
        """Return the scores of the generation that has just ended. A pipeline stage that saw no logits gets zeros."""
        scores, self._scores = self._scores, []
        return paddle.concat(scores, axis=1) if scores else paddle.zeros(self._scores_shape)


def sample(logits: paddle.Tensor, params: Generate) -> paddle.Tensor:
    """Draw one token for each row, as a column. It draws as PaddleNLP's loop does, so a seed gives the same tokens."""
    probabilities = functional.softmax(logits / params.temperature)
    if params.top_k:
        probabilities = TopKProcess(probabilities, params.top_k, min_tokens_to_keep=1)
    if params.top_p < 1:
        probabilities = TopPProcess(probabilities, params.top_p, min_tokens_to_keep=1)
    return paddle.multinomial(probabilities)


class PaddleNlpDecoder:
    """PaddleNLP's own sampling loop, on one rank or with tensor parallelism."""

    def __init__(self, model: Any, script: Script, params: Generate) -> None:
        model.adjust_logits_during_generation = script.score_and_steer
        self._model = model
        self._script = script
        self._options = {
            "attention_mask": paddle.ones_like(script.prompts),
            "decode_strategy": "sampling",
            "max_new_tokens": params.new_tokens,
            "top_k": min(params.top_k, model.config.vocab_size),
            "top_p": params.top_p,
            "temperature": params.temperature,
        }

    def generate(self, after_token: Callable[[], None]) -> tuple[paddle.Tensor, paddle.Tensor]:
        # A stopping criterion is the loop's only hook that runs after each token and copies nothing to the host.
        def never_stop(*_: object) -> bool:
            after_token()
            return False

        criteria = StoppingCriteriaList([never_stop])
        tokens, _ = self._model.generate(self._script.prompts, stopping_criteria=criteria, **self._options)
        return tokens, self._script.take_scores()
