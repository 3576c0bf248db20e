"""The terms of the loss: the policy losses, and the KL penalty. T counts sampled tokens, rollout by rollout."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from samrpo.config import Config, LossConfig
from samrpo.records import Rollout

MAX_LOG_RATIO = 20.0
MAX_SEQUENCE_LOG_RATIO = 10.0
"""These keep exp() finite, and are far outside any clip range. They are verl's, so that the backends agree."""
SAPO_TAU_POSITIVE = 1.0
SAPO_TAU_NEGATIVE = 1.05


def loss_weights(rollouts: Sequence[Rollout], config: Config) -> list[float]:
    """Return, for each rollout of a mini-batch, the weight of each of its tokens in the loss.

    The weights are fixed before the mini-batch is split, so that micro-batches add up to its exact gradient.
    """
    lengths = [0 if rollout.masked else rollout.sampled_tokens for rollout in rollouts]
    tokens = sum(lengths)

    def weight(length: int) -> float:
        if length == 0:
            return 0.0
        match config.loss.aggregation:
            case "sequence_mean":
                return 1 / (length * len(rollouts))
            case "token_mean":
                return 1 / tokens
            case "constant":
                return 1 / (config.train.max_response_tokens * len(rollouts))

    return [weight(length) for length in lengths]


def policy_loss(
    logprobs_T: Tensor, old_logprobs_T: Tensor, advantages_T: Tensor, lengths: list[int], config: LossConfig
) -> tuple[Tensor, Tensor]:
    """Return each token's loss under `loss.type`, and whether it was clipped."""
    log_ratio_T = logprobs_T - old_logprobs_T
    if config.type == "gspo":  # arXiv 2507.18071: a response's tokens share the geometric mean of their ratios.
        log_ratio_T = torch.cat([own_T.mean().expand_as(own_T) for own_T in log_ratio_T.split(lengths)])
        log_ratio_T = log_ratio_T.clamp(max=MAX_SEQUENCE_LOG_RATIO)
    ratio_T = log_ratio_T.clamp(max=MAX_LOG_RATIO).exp()
    clamped_T = ratio_T.clamp(1 - config.clip_low, 1 + config.clip_high)

    if config.type == "cispo":  # arXiv 2506.13585: the clipped ratio is only a weight, so each token keeps a gradient.
        is_clipped_T = clamped_T != ratio_T
        return -clamped_T.detach() * advantages_T * logprobs_T, is_clipped_T
    if config.type == "sapo":  # arXiv 2511.20347: a smooth gate takes the place of the clip.
        tau_T = torch.full_like(ratio_T, SAPO_TAU_NEGATIVE).masked_fill(advantages_T > 0, SAPO_TAU_POSITIVE)
        gate_T = (tau_T * (ratio_T - 1)).sigmoid()
        # The gate's slope at a ratio of 1 is tau / 4, so this factor gives the plain policy gradient there.
        return -4 / tau_T * gate_T * advantages_T, torch.zeros_like(ratio_T)

    unclipped_T = ratio_T * advantages_T
    gain_T = torch.minimum(unclipped_T, clamped_T * advantages_T)
    if config.dual_clip is not None:
        gain_T = torch.where(advantages_T < 0, torch.maximum(gain_T, config.dual_clip * advantages_T), gain_T)
    return -gain_T, gain_T != unclipped_T


def sampler_logprobs(rollouts: Sequence[Rollout]) -> Tensor:
    """Return each token's log-probability as the sampler computed it, or NaN where it gave none."""
    logprobs: list[float] = []
    for rollout in rollouts:
        logprobs += rollout.sampler_logprobs or [math.nan] * rollout.sampled_tokens
    return torch.tensor(logprobs, dtype=torch.float64)


def importance_weights(old_logprobs_T: Tensor, sampler_logprobs_T: Tensor, cap: float) -> Tensor:
    """Truncated importance sampling: each token's probability in the trainer over that in the sampler, up to `cap`."""
    return (old_logprobs_T - sampler_logprobs_T).exp().clamp(max=cap)


def sampler_gaps(old_logprobs_T: Tensor, sampler_logprobs_T: Tensor) -> Tensor:
    """Return how far each token's probability in the trainer is from that in the sampler."""
    return (old_logprobs_T.exp() - sampler_logprobs_T.exp()).abs()


def kl_to_reference(logprobs_T: Tensor, reference_logprobs_T: Tensor, old_logprobs_T: Tensor, correct: bool) -> Tensor:
    """Return GRPO's estimate of KL(policy, reference) for each token, on both backends. It is never negative.

    `correct` multiplies it by the token's probability ratio, which makes its gradient unbiased too (arXiv 2512.02556).
    """
    log_ratio_T = (reference_logprobs_T - logprobs_T).clamp(max=MAX_LOG_RATIO)
    kl_T = log_ratio_T.exp() - log_ratio_T - 1
    if correct:
        return kl_T * (logprobs_T - old_logprobs_T).clamp(max=MAX_LOG_RATIO).exp()
    return kl_T


def logged_means(sums: Mapping[str, float]) -> dict[str, float]:
    """Turn a step's sums into `share/clipped` and any `kl`, over the rollouts in the loss. With none, they are NaN.

    `clipped` and `tokens` count tokens. `kl` is weighted as the loss is, and `weight` is the sum of those weights.
    """
    means = {"share/clipped": sums["clipped"] / (sums["tokens"] or math.nan)}
    if "kl" in sums:
        means["kl"] = sums["kl"] / (sums["weight"] or math.nan)
    return means
