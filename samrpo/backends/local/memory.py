"""Fit work into memory: batch sizes, packing into batches, retries after running out, and gradient checkpointing."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from samrpo.backends.local.logprobs import response_logprobs
from samrpo.backends.local.precision import mixed_precision
from samrpo.errors import UserError
from samrpo.records import Rollout

Result = TypeVar("Result")

MAX_QUERIES, MAX_KEYS = 4, 20
"""Limits on a batch's padded queries and keys, as multiples of its token budget.

Only attention pads, and only there does each response have its own copy of the prompt.
"""


CPU_MICRO_BATCH_TOKENS, CPU_SAMPLE_BATCH_TOKENS = 1024, 32768
MAX_MICRO_BATCH_TOKENS = 16384
"""A GPU is fully used well below this size."""
ROUND_TO = 256
USABLE_FRACTION = 0.9
"""The fraction of free memory to plan on. The rest is lost to fragmentation."""
PROBE_TOKENS = 64


class GpuMemory(NamedTuple):
    free: int
    total: int


def gpu_memory(device: torch.device) -> GpuMemory | None:
    """Empty torch's cache, and return the GPU's free and total bytes. Return None on a CPU."""
    if device.type != "cuda":
        return None
    torch.cuda.empty_cache()
    return GpuMemory(*torch.cuda.mem_get_info(device))


def micro_batch_tokens(model: PreTrainedModel) -> int:
    """Return how many tokens a backward pass has room for, beside float32 gradients."""
    if not (memory := gpu_memory(model.device)):
        return CPU_MICRO_BATCH_TOKENS
    short, long = (_activation_bytes(model, tokens) for tokens in (PROBE_TOKENS, 2 * PROBE_TOKENS))
    logits_gradient = 4 * model.config.get_text_config().vocab_size
    per_token, fixed = (long - short) / PROBE_TOKENS + logits_gradient, 2 * short - long
    gradients = 4 * model.num_parameters(only_trainable=True)
    return min(_round_down(USABLE_FRACTION * (memory.free - gradients - fixed) / per_token), MAX_MICRO_BATCH_TOKENS)


def sample_batch_tokens(model: PreTrainedModel, shortest_row: int) -> int:
    """Return how many tokens the built-in sampler has room for, counting the key-value cache and each row's logits."""
    if not (memory := gpu_memory(model.device)):
        return CPU_SAMPLE_BATCH_TOKENS
    config = model.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    cache = 2 * 4 * config.num_hidden_layers * width * (getattr(config, "num_key_value_heads", None) or heads)
    logits = 32 * config.vocab_size  # A few copies in float32, and their running sum in float64.
    return _round_down(USABLE_FRACTION * memory.free / (cache + logits / shortest_row))


def pack(lengths: Sequence[int], max_tokens: int) -> Iterator[list[int]]:
    """Yield batches of indices, each within `max_tokens` once padded. An item over the limit goes alone."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[index] > max_tokens:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def pack_groups(rollouts: Sequence[Rollout], max_tokens: int) -> Iterator[list[int]]:
    """Like `pack`, but count a prompt once for its group. A group is split only if it does not fit alone."""
    groups = defaultdict(list)
    for index in sorted(range(len(rollouts)), key=lambda index: len(rollouts[index].response_ids)):
        groups[tuple(rollouts[index].prompt_ids)].append(index)
    batch: list[int] = []
    tokens = longest = widest = 0
    for prompt, members in groups.items():
        lengths = [len(rollouts[index].response_ids) for index in members]
        # However long the prompt, half the budget is for responses, or each would recompute the prompt.
        cost = min(len(prompt), max_tokens // 2)
        for place, (index, length) in enumerate(zip(members, lengths, strict=True)):
            needed, width = length if place else cost + sum(lengths), len(prompt) + length
            in_attention = (len(batch) + 1) * max(max(longest, length) / MAX_QUERIES, max(widest, width) / MAX_KEYS)
            if batch and max(tokens + needed, in_attention) > max_tokens:
                yield batch
                batch, tokens, longest, widest = [], 0, 0, 0
            tokens += length + (0 if batch and place else cost)
            longest, widest = max(longest, length), max(widest, width)
            batch.append(index)
    if batch:
        yield batch


def retry_out_of_memory(work: Callable[[], Result], make_smaller: Callable[[], bool]) -> Result:
    """Call `work`. Each time the GPU runs out of memory, call `make_smaller` and retry, until that returns False."""
    while True:
        try:
            return work()
        except torch.OutOfMemoryError:
            if not make_smaller():
                raise
        gc.collect()  # Outside `except`, where the traceback no longer holds the tensors.


def enable_gradient_checkpointing(model: PreTrainedModel) -> None:
    """Recompute each layer's activations in the backward pass.

    transformers' own checkpointing needs training mode, which would turn dropout on and the cache off.
    """
    layers = [layer for layer in model.modules() if isinstance(layer, GradientCheckpointingLayer)]
    if not layers:
        raise UserError(f"{type(model).__name__} does not support backend.gradient_checkpointing.")
    for layer in layers:
        layer.forward = partial(_checkpointed, layer.forward)


def has_gradient_checkpointing(model: PreTrainedModel) -> bool:
    return any(getattr(layer.forward, "func", None) is _checkpointed for layer in model.modules())


def _activation_bytes(model: PreTrainedModel, tokens: int) -> int:
    """Measure the bytes that a forward pass of this many tokens saves for backward, not counting the weights."""
    saved: dict[int, Tensor] = {}

    def record(tensor: Tensor) -> None:
        saved[tensor.untyped_storage().data_ptr()] = tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record, lambda _: torch.empty(0)), mixed_precision(model.device):
        response_logprobs(model, [Rollout([3], [4] * PROBE_TOKENS)] * (tokens // PROBE_TOKENS), temperature=1.0)
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
    return sum(tensor.untyped_storage().nbytes() for address, tensor in saved.items() if address not in weights)


def _round_down(tokens: float) -> int:
    return max(1, int(tokens) // ROUND_TO) * ROUND_TO


def _checkpointed(forward: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    bound = partial(forward, **keywords)
    return checkpoint(bound, *arguments, use_reentrant=False) if torch.is_grad_enabled() else bound(*arguments)
