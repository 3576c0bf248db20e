"""Gradient checkpointing: recompute each layer's activations in the backward pass, instead of keeping them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer


def checkpointable_layers(model: nn.Module) -> list[nn.Module]:
    return [layer for layer in model.modules() if isinstance(layer, GradientCheckpointingLayer)]


@contextmanager
def checkpointing(model: nn.Module, enabled: bool = True) -> Iterator[None]:
    """Checkpoint the layers in the forward passes of this context.

    transformers' own checkpointing needs training mode, which would turn dropout on.
    """
    layers = checkpointable_layers(model) if enabled else []
    for layer in layers:
        layer.forward = partial(_checkpointed, layer.forward)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward  # Its class's method applies again.


def _checkpointed(forward: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    return checkpoint(partial(forward, **keywords), *arguments, use_reentrant=False)
