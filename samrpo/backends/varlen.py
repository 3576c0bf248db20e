"""PyTorch's built-in flash attention, for packed sequences. It needs CUDA and half precision."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

# torch 2.11 accepts grouped-query attention as it is. Later versions need this flag.
GROUPED_HEADS: dict[str, Any] = (
    {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}
)


@dataclass(frozen=True)
class Segments:
    """The lengths of packed sequences, and their cumulative offsets (flash attention's `cu_seqlens`)."""

    lengths: Sequence[int]
    bounds: Tensor

    @classmethod
    def of(cls, lengths: Sequence[int], device: torch.device) -> Self:
        return cls(lengths, torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device))


def flash_attention(
    parts: Sequence[Tensor], queries: Segments, keys: Segments, scaling: float | None, window: int | None = None
) -> Tensor:
    """Compute causal attention in bfloat16. `parts` is the query, key and value, each tokens x heads x width.

    A segment's last query is aligned with its last key. With a `window`, each query sees that many keys, its own
    included.
    """
    query, key, value = (part.bfloat16() for part in parts)
    keys_behind = window - 1 if window else -1  # -1 is no limit.
    output = varlen_attn(
        query,
        key,
        value,
        queries.bounds,
        keys.bounds,
        max(queries.lengths),
        max(keys.lengths),
        scale=scaling,
        window_size=(keys_behind, 0),
        **GROUPED_HEADS,
    )
    assert isinstance(output, Tensor)
    return output
