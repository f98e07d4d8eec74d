"""PaddleNLP's models: their configuration, and weights that are the same however the model is split or run."""

import zlib
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import paddle
from paddlenlp import transformers as nlp
from paddlenlp.transformers.model_utils import load_state_dict
from paddlenlp.utils.converter import StateDictNameMapping
from safetensors import numpy as safetensors

from ..models import BERT_KEYS, Shape
from ..params import ModelParams

_BACKBONES = {"ernie": nlp.ErnieModel, "bert": nlp.BertModel, "gpt": nlp.GPTModel}
_SAFETENSORS = "model.safetensors"
# Settings that would change the names of the weights or the form of the outputs.
_PLAIN = dict.fromkeys(("fuse", "fuse_attention_qkv", "use_cache", "return_dict", "output_hidden_states"), False)
_NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "classifier_dropout": 0.0}
# BERT's pre-training heads, which PaddleNLP's own table leaves out.
_HEADS = [
    ("cls.predictions.transform.dense.weight", "cls.predictions.transform.weight", "transpose"),
    ("cls.predictions.transform.dense.bias", "cls.predictions.transform.bias"),
    ("cls.predictions.transform.LayerNorm.weight", "cls.predictions.layer_norm.weight"),
    ("cls.predictions.transform.LayerNorm.bias", "cls.predictions.layer_norm.bias"),
    ("cls.predictions.bias", "cls.predictions.decoder_bias"),
    ("cls.seq_relationship.weight", "cls.seq_relationship.weight", "transpose"),
    ("cls.seq_relationship.bias",),
]


class Source:
    """Where a model comes from: a shape and a seed, or real weights."""

    def __init__(self, params: ModelParams, *, dropout: bool, settings: dict[str, Any] | None = None) -> None:
        self._params, self._family = params, params.shape.family
        backbone = _BACKBONES[self._family]
        self._real: dict[str, Any] = {}
        if params.weights:
            self.config, self._real = _read(backbone, params)
        else:
            usual = backbone.pretrained_init_configuration.get(params.model, {})
            sizes = {key: getattr(params.shape, field) for field, key in BERT_KEYS.items()}
            if params.size == "full" and self._family == "gpt":  # PaddleNLP pads some vocabularies
                sizes["vocab_size"] = max(sizes["vocab_size"], usual.get("vocab_size", 0))
            self.config = backbone.config_class(**usual | (settings or {}) | sizes)
        self.vocab = self.config.vocab_size  # without any padding that is added later
        self.config.update(_PLAIN | ({} if dropout else _NO_DROPOUT))

    @property
    def shape(self) -> Shape:
        return Shape(self._family, **{field: getattr(self.config, key) for field, key in BERT_KEYS.items()})

    def check_length(self, name: str, tokens: int) -> None:
        if tokens > (most := self.config.max_position_embeddings):
            raise ValueError(f"{name}: {tokens} tokens are more than the model's {most}")

    def fill(self, model: paddle.nn.Layer, first_layer: int = 0) -> None:
        """`first_layer` is the place in the whole model of the first layer of a pipeline stage."""
        for name, weight in model.named_parameters():
            before, layers, after = name.partition(".layers.")
            if layers:
                index, _, rest = after.partition(".")
                name = f"{before}{layers}{int(index) + first_layer}.{rest}"
            if not weight.is_distributed:
                weight.set_value(self.value(name, weight.shape).astype(weight.dtype))
                continue
            parts, whole = self.config.tensor_parallel_degree, list(weight.shape)
            whole[weight.split_axis] *= parts
            part = self.value(name, whole).split(parts, weight.split_axis)[self.config.tensor_parallel_rank]
            weight.set_value(part.astype(weight.dtype))

    def value(self, name: str, shape: list[int]) -> paddle.Tensor:
        """A whole weight in fp32. Rows that only pad the vocabulary are 0."""
        in_backbone, name = name.startswith(f"{self._family}."), name.removeprefix(f"{self._family}.")
        if name in self._real:
            value = paddle.to_tensor(self._real[name]).astype("float32")
        elif self._real and in_backbone and "pooler" not in name:  # heads may be new; the rest must be there
            raise ValueError(f"weights: {self._params.weights} has no {name}")
        elif len(shape) == 1:
            value = paddle.full(shape, float(name.endswith("weight")))
        else:
            paddle.seed(zlib.crc32(f"{self._params.seed} {name}".encode()) // 2)
            value = paddle.normal(0.0, 0.02, [self.vocab, shape[1]] if "word_embeddings" in name else shape)
        if value.shape[0] == self.vocab < shape[0]:
            value = paddle.concat([value, paddle.zeros([shape[0] - self.vocab, *shape[1:]])])
        if list(value.shape) != list(shape):
            raise ValueError(f"weights: {name} has the shape {list(value.shape)}, and {list(shape)} is needed")
        return value


def located(name: str, *patterns: str) -> str:
    """A folder, for a folder or a Hugging Face name such as "owner/model". Any other name is one of PaddleNLP's."""
    if Path(name).is_dir() or "/" not in name:
        return name
    return huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "*.txt", *patterns])


def _read(backbone: Any, params: ModelParams) -> tuple[Any, dict[str, Any]]:
    """The configuration, and the weights by PaddleNLP's names without the backbone's prefix."""
    where, family = located(params.weights, _SAFETENSORS, "*.pdparams"), params.shape.family
    settings, _ = backbone.config_class.get_config_dict(where)
    if (kind := settings.get("model_type", family)).removesuffix("2") != family:
        raise ValueError(f"weights: {params.weights} holds a {kind} model, which {params.model} is not")
    config = backbone.config_class.from_pretrained(where)
    # Read here, since `from_pretrained` keeps random weights for those that it cannot match.
    file = Path(where, _SAFETENSORS)
    if not _saved_by_torch(file):
        one, shards, *_ = backbone._resolve_model_file_path(where, config=config)
        saved = {name: value for each in shards or [one] for name, value in load_state_dict(each).items()}
        return config, {name.removeprefix(f"{family}."): value for name, value in saved.items()}
    if family == "ernie":
        raise ValueError(f"weights: ERNIE's must be in Paddle's format, and {params.weights} was saved by torch")
    stored = {_unprefixed(name): value for name, value in safetensors.load_file(file).items()}
    config.architectures = ["GPT2Model", "BertModel"]
    if family == "gpt":
        config.intermediate_size = settings.get("n_inner") or 4 * config.hidden_size
    mappings = backbone._get_name_mappings(config) + [StateDictNameMapping(*head) for head in _HEADS]
    return config, {
        each.target_name: np.ascontiguousarray(each.run(stored, each.source_name))
        for each in mappings
        if each.source_name in stored
    }


def _unprefixed(name: str) -> str:
    name = name.removeprefix("transformer.").removeprefix("bert.")
    return name.replace(".gamma", ".weight").replace(".beta", ".bias")


def _saved_by_torch(file: Path) -> bool:
    if not file.exists():
        return False
    with safetensors.safe_open(file, "np") as opened:
        return (opened.metadata() or {}).get("format") == "pt"
