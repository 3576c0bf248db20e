"""Mixed precision: the optimiser and its weights are float32, and a GPU that has bfloat16 computes in that."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

WORKING_COPY = "_samrpo_working_copy"
"""A model attribute, true if it holds its weights in bfloat16 while it trains, which saves a cast for every batch."""


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def cast_frozen_weights(model: nn.Module) -> None:
    """Cast frozen weights to bfloat16, the only precision in which they are used."""
    for weight in model.parameters():
        if not weight.requires_grad:
            weight.data = weight.data.bfloat16()


class MasterWeights:
    """The float32 weights that the optimiser updates, and in which gradients accumulate.

    They are the model's own weights, unless `WORKING_COPY` is set on it.
    """

    def __init__(self, model: nn.Module) -> None:
        self.tensors: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
        self._copies: list[tuple[Tensor, Tensor]] = []
        if getattr(model, WORKING_COPY, False):
            self._copies = [(weight, weight.data) for weight in self.tensors]
            self.tensors = [master for _, master in self._copies]
        for working, master in self._copies:
            working.data = master.bfloat16()
            working.register_post_accumulate_grad_hook(partial(_move_gradient, master))

    def refresh(self) -> None:
        """Round the updated weights into the working copy."""
        for working, master in self._copies:
            working.data.copy_(master)

    @contextmanager
    def in_model(self) -> Iterator[None]:
        """Swap the float32 weights into the model while this context lasts, as for saving."""
        rounded = [working.data for working, _ in self._copies]
        for working, master in self._copies:
            working.data = master
        try:
            yield
        finally:
            for (working, _), data in zip(self._copies, rounded, strict=True):
                working.data = data


def _move_gradient(master: Tensor, working: Tensor) -> None:
    gradient, working.grad = working.grad, None
    assert gradient is not None
    master.grad = gradient.float() if master.grad is None else master.grad.add_(gradient)
