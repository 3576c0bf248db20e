"""Save a model in Hugging Face format, holding one shard at a time in the host's memory."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel
from transformers.core_model_loading import revert_weight_conversion
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

SHARD_BYTES = 4 * 10**9

Weights = Iterable[tuple[str, Tensor]]


def save_model(model: PreTrainedModel, folder: Path, **options: Any) -> None:
    """Save the model with its generation settings unchanged, even those that transformers refuses to write."""
    settings = model.generation_config
    model.generation_config = GenerationConfig()
    try:
        model.save_pretrained(folder, max_shard_size=SHARD_BYTES, **options)
    finally:
        model.generation_config = settings
    settings.to_json_file(folder / "generation_config.json")


def save_in_float32(model: PreTrainedModel, weights: Weights, folder: Path) -> None:
    """Save a model with these weights in place of its own, a shard at a time. transformers needs all at once."""
    save_model(model, folder, state_dict={})  # Everything but the weights.
    sub_configs = [getattr(model.config, name) for name in model.config.sub_configs]
    for config in (model.config, *sub_configs):
        if config:
            config.dtype = torch.float32
    model.config.save_pretrained(folder)

    files = []
    file_of_weight: dict[str, str] = {}
    size = 0
    for number, shard in enumerate(_shards(model, weights), start=1):
        file = folder / f"model-{number:05}.safetensors"
        save_file(shard, file, metadata={"format": "pt"})
        files.append(file)
        file_of_weight |= dict.fromkeys(shard, file.name)
        size += _size(shard)
        shard.clear()  # Free it before the next is made.

    if len(files) == 1:
        files[0].rename(folder / SAFE_WEIGHTS_NAME)
    else:
        index = {"metadata": {"total_size": size}, "weight_map": file_of_weight}
        (folder / SAFE_WEIGHTS_INDEX_NAME).write_text(json.dumps(index, indent=2))


def by_layer(model: PreTrainedModel, weights: Weights) -> Iterator[dict[str, Tensor]]:
    """Yield the weights a layer at a time, named and shaped as in a saved model, which may fuse or split them."""
    for _, layer in groupby(weights, _layer_of):
        yield revert_weight_conversion(model, dict(layer))


def _layer_of(named_weight: tuple[str, Tensor]) -> str:
    """Return `model.layers.7` for `model.layers.7.mlp.up_proj.weight`. A weight outside the layers stands alone."""
    name, _ = named_weight
    return re.sub(r"(\.\d+)\..*", r"\1", name)


def _shards(model: PreTrainedModel, weights: Weights) -> Iterator[dict[str, Tensor]]:
    """Yield the weights in float32, in shards of whole layers."""
    shard: dict[str, Tensor] = {}
    widened = ((name, weight.float() if weight.is_floating_point() else weight) for name, weight in weights)
    for layer in by_layer(model, widened):
        if shard and _size(shard) + _size(layer) > SHARD_BYTES:
            yield shard
            shard = {}
        shard |= {name: weight.contiguous() for name, weight in layer.items()}
    yield shard


def _size(weights: dict[str, Tensor]) -> int:
    return sum(weight.nbytes for weight in weights.values())
