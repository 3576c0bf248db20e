"""The update's fast paths on a GPU. Each is tried as the model loads, and kept only if it agrees with float32."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import torch
from torch import Tensor, nn

from samrpo.backends.local import precision
from samrpo.backends.local.checkpointing import checkpointing
from samrpo.backends.local.logprobs import shares_prompts
from samrpo.backends.local.policy import Policy
from samrpo.backends.local.precision import computing_in_float32, mixed_precision, to_bfloat16
from samrpo.backends.probe import PROBE_TOKENS, probe_ids
from samrpo.records import Rollout

log = logging.getLogger(__name__)

TOLERANCE = 0.1
"""The relative error allowed in log-probabilities and their gradient. It widens if bfloat16 alone comes near it."""
SHORTEST_PROBE = 12
MIN_VOCABULARY_TO_COMPILE = 2**14
"""Compiling takes about a minute, which is not repaid with a smaller vocabulary."""


def speed_up_on_gpu(policy: Policy, probe_tokens: int = PROBE_TOKENS) -> Policy:
    """Return the policy with each GPU fast path that agrees with float32, and warn of any that does not."""
    if not precision.has_bfloat16(policy.model.device):
        return policy
    rollouts = _probe_rollouts(policy, probe_tokens)
    exact = _probe(policy, rollouts, mixed=False)
    allowed = max(TOLERANCE, 3 * _relative_error(policy, rollouts, exact))

    for path, name in _candidates(policy).items():
        log.info("trying %s", name)
        faster = replace(policy, paths=replace(policy.paths, **{path: True}))
        try:
            error = _relative_error(faster, rollouts, exact)
            fault = None if error <= allowed else f"it differs from float32 by {error:.0%}"
        except Exception as failure:  # Such as a kernel that lacks this head size, or a node without a compiler.
            fault = f"{type(failure).__name__}: {failure}".partition("\n")[0]
        if fault:
            log.warning(f"The update does without {name}, and is slower: {fault}")
        else:
            policy = faster
    return policy


def _candidates(policy: Policy) -> dict[str, str]:
    """Return the fields of `FastPaths` that are worth trying for this model, each with its name in the log."""
    candidates = {}
    if shares_prompts(policy.model):
        candidates["varlen"] = "flash attention"
    candidates["working_copy"] = "a bfloat16 working copy"
    vocabulary = policy.model.config.get_text_config().vocab_size
    if policy.paths.linear_head and vocabulary >= MIN_VOCABULARY_TO_COMPILE:
        candidates["compiled"] = "a compiled log-softmax"
    return candidates


def _probe_rollouts(policy: Policy, tokens: int) -> list[Rollout]:
    """Cut the probe's text into a long rollout, a short one, and one that shares the long one's prompt."""
    ids = probe_ids(policy.tokenizer, max(tokens, SHORTEST_PROBE))
    half = len(ids) // 2
    return [
        Rollout(ids[:half], ids[half:]),
        Rollout(ids[:3], ids[3:SHORTEST_PROBE]),
        Rollout(ids[:half], ids[half : half + 3]),
    ]


def _relative_error(policy: Policy, rollouts: Sequence[Rollout], exact: Sequence[Tensor]) -> float:
    """Return the probe's relative error in mixed precision, on the policy's fast paths."""
    rounding = _weights_in_bfloat16(policy.model) if policy.paths.working_copy else nullcontext()
    with rounding:
        probed = _probe(policy, rollouts, mixed=True)
    pairs = zip(probed, exact, strict=True)
    errors = [(found - wanted).norm() / (wanted - wanted.mean()).norm() for found, wanted in pairs]
    return float(torch.stack(errors).max())  # Unlike Python's max, this keeps a NaN.


@contextmanager
def _weights_in_bfloat16(model: nn.Module) -> Iterator[None]:
    """Round the model's weights as its working copy would be, and put the originals back on exit."""
    originals = {weight: weight.data for weight in model.parameters()}
    try:
        for weight, data in originals.items():
            weight.data = to_bfloat16(data)
        yield
    finally:
        for weight, data in originals.items():
            weight.data = data


def _probe(policy: Policy, rollouts: Sequence[Rollout], mixed: bool) -> tuple[Tensor, Tensor]:
    """Return log-probabilities and their gradient, in mixed precision or else in float32.

    The gradient is that of the smallest weights, which are cheap, and are found in every layer.
    """
    model = policy.model
    weights = sorted(model.parameters(), key=Tensor.numel)
    smallest = weights[: 1 + len(weights) // 3]
    both_passes = nullcontext() if mixed else computing_in_float32(model)
    forward_pass = mixed_precision(model.device) if mixed else nullcontext()

    # Without checkpointing, the backward pass would hold every weight that had been widened.
    with both_passes, checkpointing(model):
        with forward_pass:
            logprobs_T = policy.logprobs(rollouts, temperature=1.0)
        gradients = torch.autograd.grad(logprobs_T.sum(), smallest, materialize_grads=True)
    return logprobs_T.detach(), torch.cat([gradient.flatten().float() for gradient in gradients])
