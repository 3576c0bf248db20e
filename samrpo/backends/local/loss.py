"""The terms of the loss: PPO's clipped surrogate, and the KL penalty. T counts response tokens, rollout by rollout."""

from collections.abc import Sequence

import torch
from torch import Tensor

from samrpo.config import LossConfig

MAX_LOG_RATIO = 20.0
"""Keeps exp() finite, and is far outside any clip range."""


def loss_weights(lengths: Sequence[int], config: LossConfig) -> list[float]:
    """Return, for each rollout of a mini-batch, the weight of each of its tokens in the loss.

    The weights are fixed before the mini-batch is split, so that micro-batches add up to its exact gradient.
    """
    if config.aggregation == "token_mean":
        return [1 / sum(lengths)] * len(lengths)
    return [1 / (length * len(lengths)) for length in lengths]


def clipped_surrogate(
    logprobs_T: Tensor, old_logprobs_T: Tensor, advantages_T: Tensor, config: LossConfig
) -> tuple[Tensor, Tensor]:
    """Return each token's loss, and whether it was clipped."""
    ratio_T = (logprobs_T - old_logprobs_T).clamp(max=MAX_LOG_RATIO).exp()
    unclipped_T = ratio_T * advantages_T
    gain_T = torch.minimum(unclipped_T, ratio_T.clamp(1 - config.clip_low, 1 + config.clip_high) * advantages_T)
    if config.dual_clip is not None:
        gain_T = torch.where(advantages_T < 0, torch.maximum(gain_T, config.dual_clip * advantages_T), gain_T)
    return -gain_T, gain_T != unclipped_T


def kl_to_reference(logprobs_T: Tensor, reference_logprobs_T: Tensor) -> Tensor:
    """Return GRPO's estimate of KL(policy, reference) for each token. It is unbiased, and never negative."""
    log_ratio_T = (reference_logprobs_T - logprobs_T).clamp(max=MAX_LOG_RATIO)
    return log_ratio_T.exp() - log_ratio_T - 1
