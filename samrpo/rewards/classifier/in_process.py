"""A classifier that is loaded into this process, once."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers import AutoModel, AutoModelForSequenceClassification

from samrpo.pretrained import ModelSource, choose_device
from samrpo.rewards.classifier.head import find_head


@torch.no_grad()
def logits(source: ModelSource, device: str, batch: Sequence[Mapping[str, list[int]]]) -> list[list[float]]:
    model, linear, pad_id = _load(source, device)
    if pad_id is None:
        # A decoder scores the last token that is not padding, so any id will do that ends no text.
        ends = {encoded["input_ids"][-1] for encoded in batch}
        pad_id = model.config.get_text_config().pad_token_id = min(set(range(len(batch) + 1)) - ends)
    lengths = [len(encoded["input_ids"]) for encoded in batch]
    width = max(lengths)

    def padded(name: str) -> torch.Tensor:
        filler = [pad_id if name == "input_ids" else 0] * width
        return torch.tensor([(encoded[name] + filler)[:width] for encoded in batch], device=model.device)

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
    """The model, its head's tensors if the head is not part of it, and its padding token."""
    device, head = choose_device(device_setting), find_head(source)
    auto_class = AutoModel if head.linear else AutoModelForSequenceClassification
    dtype = "auto" if device.type == "cuda" else torch.float32
    model = source.load_weights(auto_class, config=head.config, dtype=dtype).to(device).eval()
    linear = {part: tensor.to(device, model.dtype) for part, tensor in head.load_linear().items()}
    return model, linear, model.config.get_text_config().pad_token_id
