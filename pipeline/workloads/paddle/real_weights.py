"""Read real weights, in Paddle's format or as transformers saves them.

PaddleNLP's own `from_pretrained` is not used, because it silently keeps random weights for any that it cannot match.
"""

from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
from paddlenlp.transformers.model_utils import load_state_dict
from paddlenlp.utils.converter import StateDictNameMapping
from safetensors import numpy as safetensors

from ..params import ModelParams

_SAFETENSORS = "model.safetensors"
# PaddleNLP's table of transformers' names leaves out BERT's pre-training heads.
_HEAD_NAMES = [
    ("cls.predictions.transform.dense.weight", "cls.predictions.transform.weight", "transpose"),
    ("cls.predictions.transform.dense.bias", "cls.predictions.transform.bias"),
    ("cls.predictions.transform.LayerNorm.weight", "cls.predictions.layer_norm.weight"),
    ("cls.predictions.transform.LayerNorm.bias", "cls.predictions.layer_norm.bias"),
    ("cls.predictions.bias", "cls.predictions.decoder_bias"),
    ("cls.seq_relationship.weight", "cls.seq_relationship.weight", "transpose"),
    ("cls.seq_relationship.bias",),
]


def locate(name: str, *patterns: str) -> str:
    """Download a Hugging Face name such as "owner/model", and return its folder.

    A folder and one of PaddleNLP's own names are returned as they are. `patterns` name the large files to download.
    """
    if Path(name).is_dir() or "/" not in name:
        return name
    return huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "*.txt", *patterns])


def read_real_weights(backbone: Any, params: ModelParams) -> tuple[Any, dict[str, Any]]:
    """Return the configuration, and the weights by PaddleNLP's names without the backbone's prefix."""
    family = params.shape.family
    location = locate(params.weights, _SAFETENSORS, "*.pdparams")
    settings, _ = backbone.config_class.get_config_dict(location)
    params.check_family(settings.get("model_type", family))
    config = backbone.config_class.from_pretrained(location)

    file = Path(location, _SAFETENSORS)
    if not _saved_by_torch(file):
        saved = _read_paddle_format(backbone, location, config)
        return config, {name.removeprefix(f"{family}."): value for name, value in saved.items()}
    if family == "ernie":
        raise ValueError(f"weights: ERNIE's must be in Paddle's format, and {params.weights} was saved by torch")
    if family == "gpt":  # PaddleNLP does not read GPT-2's name for this size.
        config.intermediate_size = settings.get("n_inner") or 4 * config.hidden_size
    return config, _read_torch_format(backbone, file, config)


def _saved_by_torch(file: Path) -> bool:
    if not file.exists():
        return False
    with safetensors.safe_open(file, "np") as opened:
        return (opened.metadata() or {}).get("format") == "pt"


def _read_paddle_format(backbone: Any, location: str, config: Any) -> dict[str, Any]:
    single_file, shard_files, *_ = backbone._resolve_model_file_path(location, config=config)
    saved: dict[str, Any] = {}
    for file in shard_files or [single_file]:
        saved.update(load_state_dict(file))
    return saved


def _read_torch_format(backbone: Any, file: Path, config: Any) -> dict[str, Any]:
    saved = {_plain_torch_name(name): value for name, value in safetensors.load_file(file).items()}
    config.architectures = ["GPT2Model", "BertModel"]  # With these, PaddleNLP's table has no prefix either.
    mappings = backbone._get_name_mappings(config) + [StateDictNameMapping(*names) for names in _HEAD_NAMES]
    return {
        mapping.target_name: np.ascontiguousarray(mapping.run(saved, mapping.source_name))
        for mapping in mappings
        if mapping.source_name in saved
    }


def _plain_torch_name(name: str) -> str:
    """Drop the backbone's prefix, and replace the names that old files have for a norm's weights."""
    name = name.removeprefix("transformer.").removeprefix("bert.")
    return name.replace(".gamma", ".weight").replace(".beta", ".bias")
