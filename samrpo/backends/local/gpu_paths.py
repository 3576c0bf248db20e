"""The update's fast paths on a GPU. Each is tried as the model loads, and kept only if it agrees with float32."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor
from transformers import PreTrainedModel

from samrpo.backends.local import precision
from samrpo.backends.local.checkpointing import checkpointing
from samrpo.backends.local.logprobs import COMPILED, LINEAR_HEAD, VARLEN, response_logprobs, shares_prompts
from samrpo.backends.local.policy import Policy
from samrpo.backends.local.precision import WORKING_COPY, computing_in_float32, mixed_precision, to_bfloat16
from samrpo.backends.probe import PROBE_TOKENS, probe_ids
from samrpo.records import Rollout

log = logging.getLogger(__name__)

TOLERANCE = 0.1
"""The relative error allowed in log-probabilities and their gradient. It widens if bfloat16 alone comes near it."""
SHORTEST_PROBE = 12
MIN_VOCABULARY_TO_COMPILE = 2**14
"""Compiling takes about a minute, which is not repaid with a smaller vocabulary."""


def speed_up_on_gpu(policy: Policy, probe_tokens: int = PROBE_TOKENS) -> None:
    """Turn on each GPU fast path that agrees with float32 for this model, and warn of any that does not."""
    if not precision.has_bfloat16((model := policy.model).device):
        return
    is_large = model.config.get_text_config().vocab_size >= MIN_VOCABULARY_TO_COMPILE
    candidates = {
        VARLEN: shares_prompts(model) and "flash attention",
        WORKING_COPY: "a bfloat16 working copy",
        COMPILED: is_large and getattr(model, LINEAR_HEAD) and "a compiled log-softmax",
    }
    ids = probe_ids(policy.tokenizer, max(probe_tokens, SHORTEST_PROBE))
    half = len(ids) // 2
    rollouts = [Rollout(ids[:half], ids[half:]), Rollout(ids[:3], ids[3:12]), Rollout(ids[:half], ids[half : half + 3])]
    exact = _probe(model, rollouts)
    allowed = max(TOLERANCE, 3 * _relative_error(model, rollouts, exact))
    for flag, name in candidates.items():
        if not name:
            continue
        log.info("trying %s", name)
        setattr(model, flag, True)
        try:
            error = _relative_error(model, rollouts, exact)
            fault = None if error <= allowed else f"it differs from float32 by {error:.0%}"
        except Exception as failure:  # Such as a kernel that lacks this head size, or a node without a compiler.
            fault = f"{type(failure).__name__}: {failure}".partition("\n")[0]
        if fault:
            setattr(model, flag, False)
            log.warning(f"The update does without {name}, and is slower: {fault}")


def speed_up_as(checked: PreTrainedModel, model: PreTrainedModel) -> None:
    """Give a model the kernels that another copy of it was found to work with."""
    for flag in (VARLEN, COMPILED):
        setattr(model, flag, getattr(checked, flag, False))


def _relative_error(model: PreTrainedModel, rollouts: Sequence[Rollout], exact: Sequence[Tensor]) -> float:
    """Return the probe's relative error in mixed precision, with the fast paths that are now on."""
    originals = {weight: weight.data for weight in model.parameters() if getattr(model, WORKING_COPY, False)}
    try:
        for weight, data in originals.items():
            weight.data = to_bfloat16(data)
        pairs = zip(_probe(model, rollouts, mixed=True), exact, strict=True)
        errors = torch.stack([(found - wanted).norm() / (wanted - wanted.mean()).norm() for found, wanted in pairs])
        return float(errors.max())
    finally:
        for weight, data in originals.items():
            weight.data = data


def _probe(model: PreTrainedModel, rollouts: Sequence[Rollout], mixed: bool = False) -> tuple[Tensor, Tensor]:
    """Return log-probabilities and their gradient for the smallest weights: cheap, and found in every layer."""
    weights = sorted(model.parameters(), key=Tensor.numel)
    # Without checkpointing, the backward pass would hold every weight that had been widened.
    with nullcontext() if mixed else computing_in_float32(model), checkpointing(model):
        with mixed_precision(model.device) if mixed else nullcontext():
            logprobs_T = response_logprobs(model, rollouts, temperature=1.0)
        gradients = torch.autograd.grad(logprobs_T.sum(), weights[: 1 + len(weights) // 3], materialize_grads=True)
    return logprobs_T.detach(), torch.cat([gradient.flatten().float() for gradient in gradients])
