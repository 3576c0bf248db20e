"""Choose a model's fast paths. Each is compared with eager attention, so an unknown architecture stays correct."""

import logging

import torch
from torch import Tensor
from transformers import PreTrainedModel

from samrpo.backends.local.attention import NAME
from samrpo.backends.local.decoding import NO_CACHE, CachedDecoder, SharedDecoder, can_cache
from samrpo.backends.local.logprobs import LINEAR_HEAD, response_logprobs
from samrpo.backends.local.onednn import use_onednn
from samrpo.records import Rollout

log = logging.getLogger(__name__)

PROBE = [Rollout([3, 4, 5], [6, 7, 8]), Rollout([9, 3], [5, 4]), Rollout([3, 4, 5], [8, 9]), Rollout([9, 3], [7])]
TOLERANCE = 2e-3
"""As a fraction of the range of the probe's log-probabilities. Rounding in float32 reaches a twentieth of it."""


@torch.no_grad()
def speed_up(model: PreTrainedModel) -> None:
    """Turn on each fast path that gives the same log-probabilities as eager attention on the probe."""
    config, settings = model.config, model.config.get_text_config()
    parts = {"": config} | {name: getattr(config, name) for name in config.sub_configs}
    attention = {name: part._attn_implementation for name, part in parts.items() if part}
    model.set_attn_implementation("eager")
    expected = response_logprobs(model, PROBE, temperature=1)
    tolerance = TOLERANCE * float(expected.max() - expected.min())

    def agrees(decoder: type[CachedDecoder | SharedDecoder] | None = None) -> bool:
        try:
            found = _second_token_logprobs(model, decoder) if decoder else response_logprobs(model, PROBE, 1)
            return torch.allclose(found, expected[[1, 4]] if decoder else expected, rtol=0, atol=tolerance)
        except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError):
            return False

    # The probe would miss soft-capping, which needs large logits, and a sliding window, which needs long texts.
    # So both are read from the config.
    model.set_attn_implementation(attention)
    if getattr(settings, "attn_logit_softcapping", None) or not agrees():
        model.set_attn_implementation("eager")
    use_onednn(model)
    setattr(model, LINEAR_HEAD, not getattr(settings, "final_logit_softcapping", None))
    if not agrees():
        setattr(model, LINEAR_HEAD, False)
    if not (can_cache(model) and agrees(CachedDecoder)):
        setattr(model, NO_CACHE, True)
        log.info("%s samples without a cache, which is slow for long responses", type(model).__name__)
    if getattr(model, LINEAR_HEAD) and _has_only_full_attention(model):
        model.set_attn_implementation(NAME)
        if agrees() and agrees(SharedDecoder):
            return
        model.set_attn_implementation("sdpa")
    log.info("%s cannot share a prompt across its group, so it takes the plain path", type(model).__name__)


def _has_only_full_attention(model: PreTrainedModel) -> bool:
    config = model.config
    kinds = set(getattr(config, "layer_types", None) or ())
    is_full = kinds == {"full_attention"} if kinds else not getattr(config, "sliding_window", None)
    is_replaceable = config._attn_implementation == "sdpa" and model.is_backend_compatible()
    return is_full and is_replaceable and not config.sub_configs


def _second_token_logprobs(model: PreTrainedModel, kind: type[CachedDecoder | SharedDecoder]) -> Tensor:
    """Decode the probe's first two responses, and return the log-probability of each one's second token."""
    first_N, second_N = torch.tensor([rollout.response_ids[:2] for rollout in PROBE[:2]], device=model.device).T
    decoder = kind(model, [PROBE[1].prompt_ids, PROBE[0].prompt_ids])
    decoder.logits()
    decoder.advance(torch.tensor([0, 0, 1], device=model.device), first_N[[1, 1, 0]])
    return decoder.logits().log_softmax(dim=-1)[[2, 1], second_N]
