"""The actor's loss: verl's own, with the local backend's KL term and the sums behind our metrics.

verl caps each token's KL at 10, which leaves the tokens that are furthest from the reference with no gradient.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from verl.trainer.ppo.core_algos import agg_loss
from verl.utils.metric import Metric
from verl.workers.config import ActorConfig
from verl.workers.utils.losses import ppo_loss
from verl.workers.utils.padding import no_padding_2_padding

from samrpo.backends.local.loss import kl_to_reference

# Our values of verl's `kl_loss_type`. A user who sets one of verl's gets verl's.
KL = "samrpo"
CORRECTED_KL = "samrpo_corrected"
SUMS = "sum/"
"""The prefix of the metrics that `logged_means` reads."""


def actor_loss(
    config: ActorConfig, model_output: dict[str, Tensor], data: Any, dp_group: Any = None
) -> tuple[Tensor, dict[str, Any]]:
    """Return one micro-batch's loss and metrics, as `ppo_loss` does."""
    has_our_kl = config.use_kl_loss and config.kl_loss_type in (KL, CORRECTED_KL)
    if has_our_kl:
        config = replace(config, use_kl_loss=False)
    loss, metrics = ppo_loss(config, model_output, data, dp_group)
    padded = data.select("response_mask", "old_log_probs", "ref_log_prob", strict=False).to_padded_tensor()
    mask_NT = padded["response_mask"].bool()

    def aggregate(values_NT: Tensor) -> Tensor:
        total: Tensor = agg_loss(values_NT, mask_NT, config.loss_agg_mode, **config.global_batch_info)
        return total

    if has_our_kl:
        logprobs_NT = no_padding_2_padding(model_output["log_probs"], data)
        is_corrected = config.kl_loss_type == CORRECTED_KL
        kl_NT = kl_to_reference(logprobs_NT, padded["ref_log_prob"], padded["old_log_probs"], is_corrected)
        kl = aggregate(kl_NT)
        loss = loss + config.kl_loss_coef * kl
        metrics["kl_loss"] = Metric("sum", kl)

    # Report sums. verl's own means weight every micro-batch equally, and they leave out the skipped rollouts.
    clipped_share = sum(metric.aggregate() for name, metric in metrics.items() if name.startswith("actor/pg_clipfrac"))
    sums = {
        "clipped": mask_NT.sum() * clipped_share,
        "tokens": (data["loss_mask"].values() == 1).sum(),  # Those of every rollout that is not masked.
    }
    if "kl_loss" in metrics:
        sums["kl"] = metrics["kl_loss"].aggregate()
        sums["weight"] = aggregate(torch.ones_like(mask_NT, dtype=loss.dtype))
    return loss, metrics | {SUMS + name: Metric("sum", value) for name, value in sums.items()}
