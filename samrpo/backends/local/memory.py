"""Fit work into the GPU's memory: how much of it is free, the batch sizes that it allows, and retries."""

import gc
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from transformers import PreTrainedModel

from samrpo.backends.footprint import CONTEXT_BYTES, GPU_SHARE, Shape
from samrpo.backends.local.policy import Policy
from samrpo.backends.local.precision import mixed_precision
from samrpo.records import Rollout

log = logging.getLogger(__name__)

Result = TypeVar("Result")

CPU_MICRO_BATCH_TOKENS = 1024
CPU_EPISODE_MICRO_BATCH_TOKENS = 1536
"""Tools' descriptions make a prompt long, and each micro-batch with a part of its group reads it again."""
CPU_SAMPLE_BATCH_TOKENS = 32768
MAX_MICRO_BATCH_TOKENS = 16384
"""A GPU is fully used well below this size."""
USABLE_FRACTION = 0.9
"""The fraction of free memory to plan on. The rest is lost to fragmentation."""
FLOAT32_BYTES = 4
PROBE_TOKENS = 64
REGROWTH = 1.03
"""A batch size grows by this factor after each success, so a cut of a quarter is undone in ten batches."""


class GpuMemory(NamedTuple):
    free: int
    total: int


def use_expandable_segments() -> None:
    """Let torch's allocator grow its blocks, so that batches of changing shapes do not fragment the GPU.

    The user's own settings stay. They move to the one variable that vLLM reads, as its pool must turn this off.
    """
    given = os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF", "")
    settings = given.replace(" ", "")
    if "expandable_segments" not in settings:
        settings = f"{settings},expandable_segments:True".removeprefix(",")
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = settings
    torch._C._accelerator_setAllocatorSettings(settings)  # torch may have read its variables already.


def gpu_share() -> float:
    """Return the fraction of its GPU that the launch gave this run."""
    return float(os.environ.get(GPU_SHARE, 1))


def gpu_memory(device: torch.device) -> GpuMemory | None:
    """Empty torch's cache, and return the free and total bytes of this run's share of the GPU. None on a CPU."""
    if device.type != "cuda":
        return None
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(device)
    if gpu_share() == 1:
        return GpuMemory(free, total)
    share = int(gpu_share() * total)
    used = CONTEXT_BYTES + torch.cuda.memory_reserved(device) - vllm_bytes()  # torch counts a sleeping vLLM's too.
    return GpuMemory(min(free, share - used), share)


def vllm_allocator() -> Any:
    """Return the allocator that holds vLLM's weights and cache, or None if vLLM has not started on a GPU."""
    cumem = sys.modules.get("vllm.device_allocator.cumem")  # Importing it needs CUDA.
    return cumem.CuMemAllocator.instance if cumem else None


def vllm_bytes() -> int:
    """Return the bytes that vLLM takes when it wakes."""
    allocator = vllm_allocator()
    return int(allocator.get_current_usage()) if allocator else 0


def micro_batch_tokens(policy: Policy, gradients: int = 1, has_turns: bool = False) -> int:
    """Return how many tokens a backward pass has room for, beside this many float32 gradients."""
    model = policy.model
    memory = gpu_memory(model.device)
    if not memory:
        return CPU_EPISODE_MICRO_BATCH_TOKENS if has_turns else CPU_MICRO_BATCH_TOKENS

    # Activations grow linearly with the tokens, so two measurements give their slope and their intercept.
    short = _activation_bytes(policy, PROBE_TOKENS)
    long = _activation_bytes(policy, 2 * PROBE_TOKENS)
    logits_gradient = FLOAT32_BYTES * model.config.get_text_config().vocab_size
    per_token = (long - short) / PROBE_TOKENS + logits_gradient
    intercept = 2 * short - long
    fixed = intercept + FLOAT32_BYTES * gradients * model.num_parameters(only_trainable=True)
    if fixed >= memory.free:
        raise torch.OutOfMemoryError(f"The gradients need {fixed:,} bytes, and {memory.free:,} are free.")
    tokens = int(USABLE_FRACTION * (memory.free - fixed) / per_token)
    return min(tokens, MAX_MICRO_BATCH_TOKENS)


def sample_batch_tokens(model: PreTrainedModel, shortest_row: int) -> int:
    """Return how many tokens the built-in sampler has room for, counting the key-value cache and each row's logits."""
    memory = gpu_memory(model.device)
    if not memory:
        return CPU_SAMPLE_BATCH_TOKENS
    shape = Shape.of(model)
    cache = 2 * shape.cache_bytes_per_token  # It is copied when a finished row drops out.
    logits = 32 * shape.vocabulary  # A few copies in float32, and their running sum in float64.
    return int(USABLE_FRACTION * memory.free / (cache + logits / shortest_row))


class Backoff:
    """Retries work in smaller batches when the GPU runs out of memory, and lets the batches grow back afterwards."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self.fraction = 1.0
        """The fraction of the planned size that the next batch gets."""

    def run(self, work: Callable[[int], Result], planned: int, least: int) -> Result:
        """Call `work` with a batch's size in tokens. Give up once a size under `least` has failed."""
        (result,) = self.iterate(lambda tokens: [work(tokens)], planned, least)
        return result

    def iterate(self, work: Callable[[int], Iterable[Result]], planned: int, least: int) -> Iterator[Result]:
        """As `run`, for work that yields as it goes. A retry yields from the start again."""
        while True:
            tokens = max(1, int(self.fraction * planned))
            try:
                yield from work(tokens)
            except torch.OutOfMemoryError:
                if tokens < max(least, 2):
                    raise
                self.fraction *= 0.75
                log.info("out of memory: %s again in batches of %d tokens", self._activity, self.fraction * planned)
            else:
                self.fraction = min(1.0, self.fraction * REGROWTH)
                return
            gc.collect()  # Outside `except`, where the traceback no longer holds the tensors.


def _activation_bytes(policy: Policy, tokens: int) -> int:
    """Measure the bytes that a forward pass of this many tokens saves for backward, not counting the weights."""
    model = policy.model
    saved: dict[int, Tensor] = {}

    def record(tensor: Tensor) -> None:
        saved[tensor.untyped_storage().data_ptr()] = tensor.detach()

    rollout = Rollout([3], [4] * PROBE_TOKENS)  # The token ids are arbitrary.
    rollouts = [rollout for _ in range(tokens // PROBE_TOKENS)]
    with torch.autograd.graph.saved_tensors_hooks(record, lambda _: torch.empty(0)), mixed_precision(model.device):
        policy.logprobs(rollouts, temperature=1.0)
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
    return sum(tensor.untyped_storage().nbytes() for address, tensor in saved.items() if address not in weights)
