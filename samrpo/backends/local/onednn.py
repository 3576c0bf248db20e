"""Linear layers through oneDNN, on AMD processors, where PyTorch's default library, MKL, is the slower."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

MIN_WEIGHTS = 2**16
"""Smaller layers gain less than the call costs."""
FEW_ROWS = 64


def use_onednn(model: nn.Module) -> None:
    """Switch the model's large linear layers to oneDNN, where that is the faster."""
    if not is_worthwhile():
        return
    for layer in model.modules():
        if type(layer) is nn.Linear and layer.weight.numel() >= MIN_WEIGHTS:
            layer.__class__ = OneDnnLinear


@functools.cache
def is_worthwhile() -> bool:
    """Return whether to use oneDNN here. It goes by the CPU's vendor, not a timing, so rounding is reproducible."""
    cpuinfo = Path("/proc/cpuinfo")
    is_amd = cpuinfo.exists() and "AuthenticAMD" in cpuinfo.read_text()
    return is_amd and torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        is_float32_on_cpu = input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not is_float32_on_cpu or input.numel() == 0:
            return super().forward(input)
        rows = input.reshape(-1, self.in_features)
        multiply: Callable[..., Tensor] = _Product.apply if torch.is_grad_enabled() else _product
        output = multiply(rows, self.weight)
        output = output.view(*input.shape[:-1], -1)
        return output if self.bias is None else output + self.bias


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(rows, weight)
        return _product(rows, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        rows, weight = context.saved_tensors
        needs_rows, needs_weight = context.needs_input_grad
        rows_gradient = _product(gradient, weight.T) if needs_rows else None
        weight_gradient = _product(gradient.T, rows.T) if needs_weight else None
        return rows_gradient, weight_gradient


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right.T`. oneDNN repacks its second operand, so in decoding the few rows are put there."""
    if len(left) <= FEW_ROWS < len(right) and right.is_contiguous():
        return _product(right, left).T.contiguous()
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return product
