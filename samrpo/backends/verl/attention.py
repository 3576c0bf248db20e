"""Attention over verl's packed rollouts without flash-attn, in time that is linear in the micro-batch.

For SDPA, transformers would build a mask of every token against every other. It builds none for an attention that is
registered under a new name, as this one is. The position ids show where each rollout starts.
"""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from samrpo.backends.varlen import Segments, flash_attention

log = logging.getLogger(__name__)

NAME = "samrpo_packed"
TOLERANCE = 0.05
"""How far flash attention may be from plain attention in the probe: ten times bfloat16's rounding error near 1."""
PROBE_LENGTHS = 300, 1, 40
"""The lengths of the probe's rollouts. A kernel works in blocks of up to 256 keys, so one is longer than that."""


def packed_attention(
    layer: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    position_ids: Tensor,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Attend within each rollout. transformers calls this with tensors of batch x heads x tokens x width."""
    parts = [part.transpose(1, 2).flatten(0, 1) for part in (query, key, value)]  # Tokens x heads x width.
    rollouts = _segments(position_ids)
    if value.dtype == torch.bfloat16 and _flash_attention_works(value.device, query.shape[-1]):
        output = flash_attention(parts, rollouts, rollouts, scaling, sliding_window)
    else:
        output = _per_rollout_attention(parts, rollouts, scaling, sliding_window)
    return output.unflatten(0, position_ids.shape), None


@functools.lru_cache(maxsize=1)
def _segments(position_ids: Tensor) -> Segments:
    """Find the rollouts' boundaries. Cached, as every layer passes the same tensor, and reading it syncs the GPU."""
    starts = (position_ids.flatten() == 0).nonzero()[:, 0]
    end = starts.new_tensor([position_ids.numel()])
    lengths = starts.diff(append=end)
    return Segments.of(lengths.tolist(), position_ids.device)


def _per_rollout_attention(
    parts: Sequence[Tensor], rollouts: Segments, scaling: float | None, window: int | None
) -> Tensor:
    """Do the work of `flash_attention` with SDPA, one rollout at a time."""
    value_dtype = parts[2].dtype
    query, key, value = (part.to(value_dtype).transpose(0, 1)[None] for part in parts)  # 1 x heads x tokens x width.
    queries_per_key = query.shape[1] // key.shape[1]
    key = key.repeat_interleave(queries_per_key, dim=1)
    value = value.repeat_interleave(queries_per_key, dim=1)

    lengths = list(rollouts.lengths)
    queries, keys, values = (part.split(lengths, dim=2) for part in (query, key, value))
    outputs = []
    for length, own_query, own_key, own_value in zip(lengths, queries, keys, values, strict=True):
        band = None
        if window and window < length:
            band = query.new_ones(length, length, dtype=torch.bool).tril().triu(1 - window)
        output = nn.functional.scaled_dot_product_attention(
            own_query, own_key, own_value, band, is_causal=band is None, scale=scaling
        )
        outputs.append(output)
    return torch.cat(outputs, dim=2)[0].transpose(0, 1)


@functools.cache
@torch.no_grad()
def _flash_attention_works(device: torch.device, width: int) -> bool:
    """Return whether flash attention runs on this device, and agrees with plain attention."""
    rollouts = Segments.of(PROBE_LENGTHS, device)
    generator = torch.Generator().manual_seed(0)
    shapes = [(sum(PROBE_LENGTHS), heads, width) for heads in (4, 2, 2)]
    parts = [torch.randn(shape, generator=generator).to(device, torch.bfloat16) for shape in shapes]
    try:
        for window in (None, 3, 100):
            found = flash_attention(parts, rollouts, rollouts, None, window)
            expected = _per_rollout_attention(parts, rollouts, None, window)
            torch.testing.assert_close(found, expected, rtol=TOLERANCE, atol=TOLERANCE)
    except (AssertionError, RuntimeError) as error:
        log.warning("Rollouts go through attention one by one, as flash attention failed: %.200s", error)
        return False
    return True


AttentionInterface.register(NAME, packed_attention)
