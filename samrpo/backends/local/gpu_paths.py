"""The update's short cuts on a GPU. Each is tried as the model loads, and kept only if it agrees with float32."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from samrpo.backends.local import precision
from samrpo.backends.local.logprobs import COMPILED, LINEAR_HEAD, VARLEN, response_logprobs, shares_prompts
from samrpo.backends.local.policy import Policy
from samrpo.backends.local.precision import WORKING_COPY, mixed_precision
from samrpo.records import Rollout

log = logging.getLogger(__name__)

PROBE_TEXTS = (
    "The river rises in the hills, and flows south to the sea through three towns.",
    "To add two numbers, write one under the other and start from the right.",
)
"""On arbitrary tokens, a trained model magnifies rounding twentyfold."""
PROBE_TOKENS = 24
TOLERANCE = 0.1
"""For log-probabilities and their gradient, as a share of their size. It widens where bfloat16 alone comes near it."""
COMPILED_FROM_VOCABULARY = 2**14
"""Compiling takes about a minute, which small logits never win back."""


def speed_up_on_gpu(policy: Policy) -> None:
    """Mark a float32 model with the short cuts that it takes."""
    if not precision.has_bfloat16((model := policy.model).device):
        return
    is_large = model.config.get_text_config().vocab_size >= COMPILED_FROM_VOCABULARY
    offered = {
        VARLEN: shares_prompts(model) and "flash attention",
        WORKING_COPY: "a bfloat16 working copy",
        COMPILED: is_large and getattr(model, LINEAR_HEAD) and "a compiled log-softmax",
    }
    first, second = (policy.tokenizer.encode(text)[:PROBE_TOKENS] for text in PROBE_TEXTS)
    rollouts = [Rollout(first[:5], first[5:]), Rollout(second[:3], second[3:]), Rollout(first[:5], second[3:6])]
    exact = _probe(model, rollouts)
    allowed = max(TOLERANCE, 3 * _error(model, rollouts, exact))
    for mark, name in offered.items():
        if not name:
            continue
        log.info("trying %s", name)
        setattr(model, mark, True)
        try:
            error = _error(model, rollouts, exact)
            fault = None if error <= allowed else f"it differs from float32 by {error:.0%}"
        except Exception as failure:  # Such as a kernel that lacks this head size, or a node without a compiler.
            fault = f"{type(failure).__name__}: {failure}".partition("\n")[0]
        if fault:
            setattr(model, mark, False)
            log.warning(f"The update does without {name}, and is slower: {fault}")


def _error(model: PreTrainedModel, rollouts: Sequence[Rollout], exact: Sequence[Tensor]) -> float:
    """Run the probe as training would, with the short cuts that the model is marked with."""
    originals = {weight: weight.data for weight in model.parameters() if getattr(model, WORKING_COPY, False)}
    try:
        for weight, data in originals.items():
            weight.data = data.bfloat16()
        pairs = zip(_probe(model, rollouts, mixed=True), exact, strict=True)
        errors = torch.stack([(found - wanted).norm() / (wanted - wanted.mean()).norm() for found, wanted in pairs])
        return float(errors.max())
    finally:
        for weight, data in originals.items():
            weight.data = data


def _probe(model: PreTrainedModel, rollouts: Sequence[Rollout], mixed: bool = False) -> tuple[Tensor, Tensor]:
    """Log-probabilities, and their gradient for the smallest weights, which every layer has and which need no room."""
    weights = sorted(model.parameters(), key=Tensor.numel)
    with mixed_precision(model.device) if mixed else torch.autocast(model.device.type, enabled=False):
        logprobs_T = response_logprobs(model, rollouts, temperature=1.0)
    gradients = torch.autograd.grad(logprobs_T.sum(), weights[: 1 + len(weights) // 3], materialize_grads=True)
    return logprobs_T.detach(), torch.cat([gradient.flatten().float() for gradient in gradients])
