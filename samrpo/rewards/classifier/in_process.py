"""Load a reward model into this process, once, and compute its logits."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification
from transformers.modeling_utils import load_state_dict

from samrpo.errors import UserError
from samrpo.pretrained import ModelSource, choose_device, weight_files

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Head:
    """A reward model's output layer."""

    config: Any
    """The model's config, with `num_labels` set to the head's number of outputs."""
    linear: dict[str, tuple[Path, str]]
    """For a linear layer that transformers would not load: the file and key of its `weight`, and of any `bias`."""

    def load_linear(self) -> dict[str, torch.Tensor]:
        return {part: load_state_dict(file)[key].clone() for part, (file, key) in self.linear.items()}


@torch.no_grad()
def logits(source: ModelSource, device: str, batch: Sequence[Mapping[str, list[int]]]) -> list[list[float]]:
    """Pad a batch of tokenised texts on the right, and return each text's logits."""
    model, linear, pad_id = _load(source, device)
    if pad_id is None:
        # A decoder scores the last token that is not padding, so pad with any id that no text ends in.
        ends = {encoded["input_ids"][-1] for encoded in batch}
        pad_id = next(token for token in itertools.count() if token not in ends)
        model.config.get_text_config().pad_token_id = pad_id
    lengths = [len(encoded["input_ids"]) for encoded in batch]
    width = max(lengths)

    def padded(name: str) -> torch.Tensor:
        filler = pad_id if name == "input_ids" else 0
        rows = [encoded[name] + [filler] * (width - len(encoded[name])) for encoded in batch]
        return torch.tensor(rows, device=model.device)

    output = model(**{name: padded(name) for name in batch[0]})
    if linear:  # As align-anything scores: at the text's last token, even if that is also the padding token.
        last = torch.stack([states[length - 1] for states, length in zip(output[0], lengths, strict=True)])
        scores = torch.nn.functional.linear(last, **linear)
    else:
        scores = output.logits
    rows: list[list[float]] = scores.float().tolist()
    return rows


@functools.cache
def _load(source: ModelSource, device_setting: str) -> tuple[Any, dict[str, torch.Tensor], int | None]:
    """Return the model, its head's tensors if the head is separate, and its padding token's id."""
    device = choose_device(device_setting)
    head = find_head(source)
    auto_class = AutoModel if head.linear else AutoModelForSequenceClassification
    dtype = "auto" if device.type == "cuda" else torch.float32
    model = source.load_weights(auto_class, config=head.config, dtype=dtype).to(device).eval()
    linear = {part: tensor.to(device, model.dtype) for part, tensor in head.load_linear().items()}
    return model, linear, model.config.get_text_config().pad_token_id


def find_head(source: ModelSource) -> Head:
    """Find the head from the weights' names and shapes, without reading their values. Raise if there is none.

    The config is no guide, since it often names another class.
    """
    config = source.load(AutoConfig)
    files, shapes = _list_weights(source)
    keys = _separate_head_keys(shapes)
    if keys:
        config.num_labels = shapes[keys["weight"]][0]
        width = _meta_model(source, AutoModel, config).get_input_embeddings().embedding_dim
        part_shapes: Shapes = {"weight": (config.num_labels, width), "bias": (config.num_labels,)}
        _check_shapes(source, shapes, {key: part_shapes[part] for part, key in keys.items()})
        return Head(config, {part: (files[key], key) for part, key in keys.items()})

    # The classifier is built twice: to learn its output layer's key, and then with that layer's stored size.
    *_, output_layer = _classifier_shapes(source, config).keys()
    if output_layer in shapes:
        config.num_labels = shapes[output_layer][0]
    _check_shapes(source, shapes, _classifier_shapes(source, config))
    return Head(config, {})


def _separate_head_keys(shapes: Shapes) -> dict[str, str]:
    """Return the keys of the `weight` and any `bias` of a head that transformers would not load, or else {}."""
    if "score_head.weight" in shapes:  # As align-anything and Safe RLHF save it.
        name = "score_head"
    elif "score.weight" in shapes and "score.bias" in shapes:  # transformers' decoders would drop the bias.
        name = "score"
    else:
        return {}
    return {part: f"{name}.{part}" for part in ("weight", "bias") if f"{name}.{part}" in shapes}


def _check_shapes(source: ModelSource, shapes: Shapes, expected: Shapes) -> None:
    for key, shape in expected.items():
        if key not in shapes:
            raise UserError(f"{source.path} is not a reward model: it has no weights for {key} or score_head.weight.")
        if shapes[key] != shape:
            raise UserError(f"{source.path} has no usable head: {key} has the shape {shapes[key]}, not {shape}.")


def _list_weights(source: ModelSource) -> tuple[dict[str, Path], Shapes]:
    """Return each weight's file and shape."""
    files: dict[str, Path] = {}
    shapes: Shapes = {}
    for file in weight_files(source.as_folder()):
        try:
            weights = load_state_dict(file, map_location="meta")
        except Exception as error:  # safetensors, zip and pickle each have errors of their own.
            raise UserError(f"{file} is damaged ({type(error).__name__}). Download it again.") from error
        files |= dict.fromkeys(weights, file)
        shapes |= {key: tuple(weight.shape) for key, weight in weights.items()}
    if not files:
        raise UserError(f"{source.path} has no weights, or lacks a shard of them. Download it again.")
    return files, shapes


def _classifier_shapes(source: ModelSource, config: Any) -> Shapes:
    """Return the shapes of the weights that transformers' classifier adds to the base model, output layer last."""
    model = _meta_model(source, AutoModelForSequenceClassification, config)
    body = f"{model.base_model_prefix}."
    return {key: tuple(weight.shape) for key, weight in model.named_parameters() if not key.startswith(body)}


def _meta_model(source: ModelSource, auto_class: Any, config: Any) -> Any:
    """Build the model on the meta device, which allocates no weights."""
    try:
        with torch.device("meta"):
            return auto_class.from_config(config)
    except ValueError as error:
        raise UserError(f"{source.path} is not a reward model: no {auto_class.__name__} fits its config.") from error
