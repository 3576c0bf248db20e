"""Batch sizes from a GPU's free memory, and a second try for work that runs out of it."""

import gc
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from transformers import PreTrainedModel

from samrpo.backends.local.logprobs import response_logprobs
from samrpo.backends.local.precision import mixed_precision
from samrpo.records import Rollout

Result = TypeVar("Result")

CPU_MICRO_BATCH_TOKENS, CPU_SAMPLE_BATCH_TOKENS = 1024, 32768
MOST_MICRO_BATCH_TOKENS = 16384
"""A GPU is busy well before this."""
ROUND_TO = 256
USABLE = 0.9
"""The share of free memory to plan on. The rest is lost to fragmentation."""
PROBE_TOKENS = 64


class GpuMemory(NamedTuple):
    free: int
    total: int


def gpu_memory(device: torch.device) -> GpuMemory | None:
    """In bytes, after torch has handed back what it only holds in reserve. None on a CPU."""
    if device.type != "cuda":
        return None
    torch.cuda.empty_cache()
    return GpuMemory(*torch.cuda.mem_get_info(device))


def micro_batch_tokens(model: PreTrainedModel) -> int:
    """How many tokens a backward pass has room for, beside float32 gradients."""
    if not (memory := gpu_memory(model.device)):
        return CPU_MICRO_BATCH_TOKENS
    short, long = (_bytes_kept_for_backward(model, tokens) for tokens in (PROBE_TOKENS, 2 * PROBE_TOKENS))
    logits_gradient = 4 * model.config.get_text_config().vocab_size
    per_token, fixed = (long - short) / PROBE_TOKENS + logits_gradient, 2 * short - long
    gradients = 4 * model.num_parameters(only_trainable=True)
    return min(_rounded(USABLE * (memory.free - gradients - fixed) / per_token), MOST_MICRO_BATCH_TOKENS)


def sample_batch_tokens(model: PreTrainedModel, shortest_row: int) -> int:
    """How many tokens the built-in sampler has room for: each has its keys and values, and each row its logits."""
    if not (memory := gpu_memory(model.device)):
        return CPU_SAMPLE_BATCH_TOKENS
    config = model.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    cache = 2 * 4 * config.num_hidden_layers * width * (getattr(config, "num_key_value_heads", None) or heads)
    logits = 32 * config.vocab_size  # A few copies in float32, and their running sum in float64.
    return _rounded(USABLE * memory.free / (cache + logits / shortest_row))


def retrying(work: Callable[[], Result], make_smaller: Callable[[], bool]) -> Result:
    """Do the work again whenever the GPU runs out of memory, for as long as it can be made smaller."""
    while True:
        try:
            return work()
        except torch.OutOfMemoryError:
            if not make_smaller():
                raise
        gc.collect()  # Out here, where the traceback no longer holds the tensors.


def _bytes_kept_for_backward(model: PreTrainedModel, tokens: int) -> int:
    kept: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)), mixed_precision(model.device):
        response_logprobs(model, [Rollout([3], [4] * PROBE_TOKENS)] * (tokens // PROBE_TOKENS), temperature=1.0)
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
    return sum(tensor.untyped_storage().nbytes() for address, tensor in kept.items() if address not in weights)


def _rounded(tokens: float) -> int:
    return max(1, int(tokens) // ROUND_TO) * ROUND_TO
