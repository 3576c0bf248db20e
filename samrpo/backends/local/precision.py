"""Mixed precision: the optimiser and its weights are float32, and a GPU that has bfloat16 computes in that."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

ROUNDED_AT_ONCE = 2**22
LOW_BITS = 2**16
"""bfloat16 is float32 without its low 16 bits."""


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


@torch.no_grad()
def to_bfloat16(weight: Tensor, device: torch.device | None = None) -> Tensor:
    """Round a weight stochastically, the same way each time, and a piece at a time on its way to `device`.

    An update is mostly far smaller than bfloat16's spacing, so rounding to nearest would give back the old weight.
    """
    if weight.dtype == torch.bfloat16:
        return weight.to(device)
    rounded = torch.empty(weight.shape, dtype=torch.bfloat16, device=device or weight.device)
    pieces = zip(weight.flatten().split(ROUNDED_AT_ONCE), rounded.view(-1).split(ROUNDED_AT_ONCE), strict=True)
    for piece, target in pieces:
        exact = piece.to(rounded.device, torch.float32)
        # Adding noise to the low bits and then clearing them rounds up with a chance in proportion to them.
        noise = _noise(rounded.device)[: len(exact)]
        bits = (exact.view(torch.int32) + noise) & -LOW_BITS
        target.copy_(torch.where(exact.isnan(), exact, bits.view(torch.float32)))
    return rounded


@functools.cache
def _noise(device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(LOW_BITS, (ROUNDED_AT_ONCE,), generator=generator, dtype=torch.int32).to(device)


def freeze_in_bfloat16(model: nn.Module, device: torch.device) -> None:
    """Move weights that will not be trained to the device, in the only precision in which they are used."""
    for weight in model.parameters():
        weight.data = to_bfloat16(weight.data, device)


@contextmanager
def computing_in_float32(model: nn.Module) -> Iterator[None]:
    """Make a model of any precision compute in float32. A weight is widened only while a layer is using it."""
    narrow = [
        (layer, name)
        for layer in model.modules()
        for name, weight in layer.named_parameters(recurse=False)
        if weight.dtype in (torch.bfloat16, torch.float16)
    ]
    for layer, name in narrow:
        parametrize.register_parametrization(layer, name, _Widen(), unsafe=True)
    try:
        yield
    finally:
        for layer, name in narrow:
            parametrize.remove_parametrizations(layer, name, leave_parametrized=False)


class _Widen(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight.float()


class MasterWeights:
    """The float32 weights that the optimiser updates, and in which gradients accumulate.

    They are the model's own weights, unless it is to hold a working copy of them in bfloat16.
    """

    def __init__(self, model: nn.Module, working_copy: bool) -> None:
        self.tensors: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
        self._copies: list[tuple[Tensor, Tensor]] = []
        """Each parameter that holds a working copy, with its master."""
        if not working_copy:
            return

        # `.data` is a second tensor on the parameter's float32 storage. It keeps that storage, with no copy made,
        # once the parameter has been given the bfloat16 one below.
        self._copies = [(weight, weight.data) for weight in self.tensors]
        self.tensors = [master for _, master in self._copies]
        for working, master in self._copies:
            working.data = to_bfloat16(master)
            working.register_post_accumulate_grad_hook(functools.partial(_move_gradient, master))

    def refresh(self) -> None:
        """Round the updated weights into the working copy."""
        for working, master in self._copies:
            working.data.copy_(to_bfloat16(master))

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
    """Add the gradient of a weight's working copy to its master's, in float32, and free it."""
    gradient = working.grad
    assert gradient is not None
    working.grad = None
    if master.grad is None:
        master.grad = gradient.float()
    else:
        master.grad.add_(gradient)
