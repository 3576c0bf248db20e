"""Choose a model's fast paths. Each is compared with eager attention, so an unknown architecture stays correct."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor
from transformers import PreTrainedModel

from samrpo.backends.local.attention import NAME
from samrpo.backends.local.decoding import CachedDecoder, SharedDecoder
from samrpo.backends.local.logprobs import accepts, response_logprobs
from samrpo.backends.local.onednn import use_onednn
from samrpo.backends.local.paths import PLAIN, FastPaths
from samrpo.records import Rollout

log = logging.getLogger(__name__)

PROBE = [Rollout([3, 4, 5], [6, 7, 8]), Rollout([9, 3], [5, 4]), Rollout([3, 4, 5], [8, 9]), Rollout([9, 3], [7])]
TOLERANCE = 2e-3
"""As a fraction of the range of the probe's log-probabilities. Rounding in float32 reaches a twentieth of it."""


@torch.no_grad()
def speed_up(model: PreTrainedModel) -> FastPaths:
    """Give the model the fastest attention that agrees with eager attention, and return its other fast paths."""
    own_attention = _attention_implementations(model)
    model.set_attn_implementation("eager")
    eager = _EagerProbe(model)
    model.set_attn_implementation(own_attention)

    # The probe would miss soft-capping, which needs large logits, and a sliding window, which needs long texts.
    # So both are read from the config.
    text_config = model.config.get_text_config()
    caps_attention = getattr(text_config, "attn_logit_softcapping", None)
    caps_logits = getattr(text_config, "final_logit_softcapping", None)
    if caps_attention or not eager.agrees_on(PLAIN):
        model.set_attn_implementation("eager")
    use_onednn(model)

    takes_cache = accepts(model, "past_key_values", "attention_mask", "position_ids")
    paths = FastPaths(
        linear_head=not caps_logits and eager.agrees_on(FastPaths(linear_head=True)),
        cache=takes_cache and eager.agrees_with(CachedDecoder),
    )
    if not paths.cache:
        log.info("%s samples without a cache, which is slow for long responses", type(model).__name__)

    if paths.linear_head and _has_only_full_attention(model):
        model.set_attn_implementation(NAME)
        if eager.agrees_on(paths) and eager.agrees_with(SharedDecoder):
            return paths
        model.set_attn_implementation("sdpa")
    log.info("%s cannot share a prompt across its group, so it takes the plain path", type(model).__name__)
    return paths


class _EagerProbe:
    """The probe's log-probabilities under eager attention, to compare with the model's as it is changed."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._expected_T = response_logprobs(model, PROBE, temperature=1)
        self._tolerance = TOLERANCE * float(self._expected_T.max() - self._expected_T.min())

    def agrees_on(self, paths: FastPaths) -> bool:
        return self._is_near(self._expected_T, lambda: response_logprobs(self._model, PROBE, 1, paths))

    def agrees_with(self, decoder_class: type[CachedDecoder | SharedDecoder]) -> bool:
        second_tokens = [1, len(PROBE[0].response_ids) + 1]  # Of the first two responses, in the flat tensor.
        expected_N = self._expected_T[second_tokens]
        return self._is_near(expected_N, lambda: _second_token_logprobs(self._model, decoder_class))

    def _is_near(self, expected: Tensor, compute: Callable[[], Tensor]) -> bool:
        try:
            return torch.allclose(compute(), expected, rtol=0, atol=self._tolerance)
        except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError):
            return False


def _attention_implementations(model: PreTrainedModel) -> dict[str, str]:
    """Return the attention of the model and of each of its parts, as `set_attn_implementation` takes them."""
    implementations = {"": model.config._attn_implementation}
    for name in model.config.sub_configs:
        part = getattr(model.config, name)
        if part:
            implementations[name] = part._attn_implementation
    return implementations


def _has_only_full_attention(model: PreTrainedModel) -> bool:
    config = model.config
    layer_types = getattr(config, "layer_types", None)
    if layer_types:
        is_full = all(kind in ("full_attention", "attention") for kind in layer_types)
    else:
        is_full = not getattr(config, "sliding_window", None)
    is_replaceable = config._attn_implementation == "sdpa" and model.is_backend_compatible()
    return is_full and is_replaceable and not config.sub_configs


def _second_token_logprobs(model: PreTrainedModel, decoder_class: type[CachedDecoder | SharedDecoder]) -> Tensor:
    """Decode the probe's first two responses, and return the log-probability of each one's second token.

    The rows are out of order and one of them branches, so that a cache which cannot follow that fails.
    """
    long, short = PROBE[:2]
    decoder = decoder_class(model, [short.prompt_ids, long.prompt_ids])
    decoder.logits()

    rows_N = torch.tensor([0, 0, 1], device=model.device)
    tokens_N = torch.tensor([short.response_ids[0], short.response_ids[0], long.response_ids[0]], device=model.device)
    decoder.advance(rows_N, tokens_N)
    _, short_V, long_V = decoder.logits().log_softmax(dim=-1)
    return torch.stack([long_V[long.response_ids[1]], short_V[short.response_ids[1]]])
