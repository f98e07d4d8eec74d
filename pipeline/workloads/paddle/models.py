"""PaddleNLP's models: their configuration, and weights that are the same however the model is split or run."""

import re
import zlib
from typing import Any

import paddle
from paddlenlp import transformers as nlp

from ..models import BERT_KEYS, INITIAL_WEIGHT_STD, Shape
from ..params import ModelParams
from .real_weights import read_real_weights

_BACKBONES = {"ernie": nlp.ErnieModel, "bert": nlp.BertModel, "gpt": nlp.GPTModel}
# These settings would change the names of the weights or the form of the outputs.
_PLAIN = dict.fromkeys(("fuse", "fuse_attention_qkv", "use_cache", "return_dict", "output_hidden_states"), False)
_NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "classifier_dropout": 0.0}
_LAYER_NUMBER = re.compile(r"(?<=\.layers\.)\d+")


class ModelSource:
    """Where a model comes from: a shape and a seed, or real weights. Build it from `config`, and then load it."""

    def __init__(self, params: ModelParams, *, dropout: bool, settings: dict[str, Any] | None = None) -> None:
        self._params = params
        self._family = params.shape.family
        self._real_weights: dict[str, Any] = {}
        if params.weights:
            self.config, self._real_weights = read_real_weights(_BACKBONES[self._family], params)
        else:
            self.config = self._config_from_shape(settings or {})
        self.vocab = self.config.vocab_size  # Without any padding that the workload adds to `config` later.
        self.config.update(_PLAIN)
        if not dropout:
            self.config.update(_NO_DROPOUT)

    @property
    def shape(self) -> Shape:
        """The shape that `config` has now."""
        return Shape(self._family, **{field: getattr(self.config, key) for field, key in BERT_KEYS.items()})

    def load_weights(self, model: paddle.nn.Layer, first_layer: int = 0) -> None:
        """Set all the model's weights. For a stage of a pipeline, `first_layer` is its place in the whole model."""
        for own_name, weight in model.named_parameters():
            name = _LAYER_NUMBER.sub(lambda number: str(int(number[0]) + first_layer), own_name)
            value = self._own_part(name, weight) if weight.is_distributed else self.whole_weight(name, weight.shape)
            weight.set_value(value.astype(weight.dtype))

    def whole_weight(self, name: str, shape: list[int]) -> paddle.Tensor:
        """Return a weight in fp32. Rows that only pad the vocabulary are 0."""
        in_backbone = name.startswith(f"{self._family}.")
        name = name.removeprefix(f"{self._family}.")
        if name in self._real_weights:
            value = paddle.to_tensor(self._real_weights[name]).astype("float32")
        elif self._real_weights and in_backbone and "pooler" not in name:  # Only heads and the pooler may be new.
            raise ValueError(f"weights: {self._params.weights} has no {name}")
        else:
            value = self._seeded_weight(name, shape)
        if value.shape[0] == self.vocab < shape[0]:
            value = paddle.concat([value, paddle.zeros([shape[0] - self.vocab, *shape[1:]])])
        if list(value.shape) != list(shape):
            raise ValueError(f"weights: {name} has the shape {list(value.shape)}, and {list(shape)} is needed")
        return value

    def _config_from_shape(self, settings: dict[str, Any]) -> Any:
        backbone = _BACKBONES[self._family]
        published = backbone.pretrained_init_configuration.get(self._params.model, {})
        shape = self._params.shape
        sizes = {key: getattr(shape, field) for field, key in BERT_KEYS.items()}
        if self._params.size == "full" and self._family == "gpt":  # PaddleNLP pads some of these vocabularies.
            sizes["vocab_size"] = max(shape.vocab, published.get("vocab_size", 0))
        return backbone.config_class(**(published | settings | sizes))

    def _seeded_weight(self, name: str, shape: list[int]) -> paddle.Tensor:
        """Biases are 0 and the norms' gains are 1. Each matrix has its own seed, so their order does not matter."""
        if len(shape) == 1:
            return paddle.full(shape, 1.0 if name.endswith("weight") else 0.0)
        if "word_embeddings" in name:
            shape = [self.vocab, shape[1]]  # Padding must not change the other rows.
        paddle.seed(zlib.crc32(f"{self._params.seed} {name}".encode()) // 2)  # Paddle's seeds have 31 bits.
        return paddle.normal(0.0, INITIAL_WEIGHT_STD, shape)

    def _own_part(self, name: str, weight: Any) -> paddle.Tensor:
        """Return this rank's part of a weight that tensor parallelism splits."""
        parts = self.config.tensor_parallel_degree
        whole_shape = list(weight.shape)
        whole_shape[weight.split_axis] *= parts
        return self.whole_weight(name, whole_shape).split(parts, weight.split_axis)[self.config.tensor_parallel_rank]
