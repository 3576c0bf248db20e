"""Gradient checkpointing. transformers' own needs training mode, which would turn dropout on and the cache off."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from samrpo.errors import UserError


def recompute_layers(model: PreTrainedModel) -> None:
    layers = [layer for layer in model.modules() if isinstance(layer, GradientCheckpointingLayer)]
    if not layers:
        raise UserError(f"{type(model).__name__} does not support backend.gradient_checkpointing.")
    for layer in layers:
        layer.forward = partial(_recomputed, layer.forward)


def recomputes_layers(model: PreTrainedModel) -> bool:
    return any(getattr(layer.forward, "func", None) is _recomputed for layer in model.modules())


def _recomputed(forward: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    bound = partial(forward, **keywords)
    return checkpoint(bound, *arguments, use_reentrant=False) if torch.is_grad_enabled() else bound(*arguments)
