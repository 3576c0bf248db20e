"""The policy update: one optimiser step for each mini-batch, always against the policy that sampled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel

from samrpo.backends.engine import DivergedError
from samrpo.backends.local.logprobs import response_logprobs, shares_prompts
from samrpo.backends.local.loss import clipped_surrogate, kl_to_reference, token_shares
from samrpo.backends.local.packing import pack, pack_groups
from samrpo.backends.local.precision import mixed_precision
from samrpo.config import Config
from samrpo.records import Rollout


@dataclass
class Work:
    rollout: Rollout
    advantage: float
    share: float = 0.0


@dataclass(frozen=True)
class MicroBatch:
    rollouts: Sequence[Rollout]
    advantages_T: Tensor
    shares_T: Tensor
    old_logprobs_T: Tensor | None
    """None while the policy is still the one that sampled."""


class Learner:
    def __init__(self, model: PreTrainedModel, reference: PreTrainedModel | None, config: Config) -> None:
        self.model, self.reference, self.config = model, reference, config
        self._trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(
            self._trained, lr=config.optim.lr, weight_decay=config.optim.weight_decay, fused=True
        )

    def update(self, rollouts: Sequence[Rollout], advantages: Sequence[float]) -> dict[str, float]:
        """Rollouts come group by group. Returns metrics, averaged over the mini-batches."""
        train = self.config.train
        size = (train.mini_batch or train.prompts_per_step) * train.group_size
        parts = [slice(start, start + size) for start in range(0, len(rollouts), size)]
        mini_batches = [
            self._split(self._worth_reading(rollouts[part], advantages[part], self.reference), is_first=not part.start)
            for part in parts
        ]
        steps = [self._step(micro_batches) for micro_batches in mini_batches]
        return {name: sum(step[name] for step in steps) / len(steps) for name in steps[0]}

    def gradient(self, rollouts: Sequence[Rollout], advantages: Sequence[float]) -> list[Tensor]:
        """Of the surrogate's loss, by trained parameter, with the rollouts as one mini-batch. Nothing is updated."""
        for micro_batch in self._split(self._worth_reading(rollouts, advantages, reference=None), is_first=True):
            self._accumulate_gradient(micro_batch, reference=None)
        gradient = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._trained]
        self.optimizer.zero_grad()
        if not torch.nn.utils.get_total_norm(gradient).isfinite():
            raise DivergedError("loss or gradient")
        return gradient

    @torch.no_grad()
    def check_healthy(self, rollout: Rollout) -> None:
        """An update can ruin the weights with a finite loss. Such weights must not replace a checkpoint."""
        finite = all(parameter.isfinite().all() for parameter in self._trained)
        if not finite or not self._logprobs(self.model, [rollout]).isfinite().all():
            raise DivergedError("weight or log-probability")

    @torch.no_grad()
    def _split(self, work: Sequence[Work], is_first: bool) -> list[MicroBatch]:
        budget, unpacked = self.config.backend.micro_batch_tokens, [item.rollout for item in work]
        packs = pack_groups(unpacked, budget) if shares_prompts(self.model) else pack([*map(len, unpacked)], budget)
        micro_batches = []
        for members in ([work[index] for index in packed] for packed in packs):
            chosen, device = [item.rollout for item in members], self.model.device
            lengths_N = torch.tensor([len(rollout.response_ids) for rollout in chosen], device=device)
            factors_N2 = torch.tensor(
                [(i.advantage, i.share) for i in members], dtype=self._trained[0].dtype, device=device
            )
            advantages_T, shares_T = factors_N2.repeat_interleave(lengths_N, dim=0).T
            old_logprobs_T = None if is_first else self._logprobs(self.model, chosen)
            micro_batches.append(MicroBatch(chosen, advantages_T, shares_T, old_logprobs_T))
        return micro_batches

    def _worth_reading(
        self, rollouts: Sequence[Rollout], advantages: Sequence[float], reference: PreTrainedModel | None
    ) -> list[Work]:
        """Identical rollouts add up to one. Without KL, a zero advantage counts only in the shares' denominator."""
        shares = token_shares([len(rollout.response_ids) for rollout in rollouts], self.config.loss)
        distinct: dict[object, Work] = {}
        for rollout, advantage, share in zip(rollouts, advantages, shares, strict=True):
            if advantage or reference is not None:
                same = tuple(rollout.prompt_ids), tuple(rollout.response_ids), advantage
                distinct.setdefault(same, Work(rollout, advantage)).share += share
        return list(distinct.values())

    def _step(self, micro_batches: Sequence[MicroBatch]) -> dict[str, float]:
        totals = {"loss": 0.0, "share/clipped": 0.0} | ({} if self.reference is None else {"kl": 0.0})
        for micro_batch in micro_batches:
            for name, value in self._accumulate_gradient(micro_batch, self.reference).items():
                totals[name] += value
        totals["grad_norm"] = self._clip_gradient()
        if not all(map(math.isfinite, totals.values())):
            raise DivergedError("loss or gradient")
        self.optimizer.step()
        self.optimizer.zero_grad()
        return totals

    def _clip_gradient(self) -> float:
        """Returns its norm before clipping."""
        for parameter in self._trained:
            # AdamW passes over a parameter with no gradient, but carries momentum through a gradient of zero.
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        norm = torch.nn.utils.get_total_norm([p.grad for p in self._trained if p.grad is not None])
        if (limit := self.config.optim.max_grad_norm) and norm > limit:
            torch.nn.utils.clip_grads_with_norm_(self._trained, limit, norm)
        return norm.item()

    def _accumulate_gradient(self, batch: MicroBatch, reference: PreTrainedModel | None) -> dict[str, float]:
        logprobs_T = self._logprobs(self.model, batch.rollouts)
        old_logprobs_T = logprobs_T.detach() if batch.old_logprobs_T is None else batch.old_logprobs_T
        loss_T, clipped_T = clipped_surrogate(logprobs_T, old_logprobs_T, batch.advantages_T, self.config.loss)
        per_token = {"loss": loss_T, "share/clipped": clipped_T}
        if reference is not None:
            with torch.no_grad():
                reference_logprobs_T = self._logprobs(reference, batch.rollouts)
            per_token["kl"] = kl_to_reference(logprobs_T, reference_logprobs_T)
            per_token["loss"] = loss_T + self.config.loss.kl * per_token["kl"]
        totals = {name: (values_T * batch.shares_T).sum() for name, values_T in per_token.items()}
        totals["loss"].backward()
        return {name: total.item() for name, total in totals.items()}

    def _logprobs(self, model: PreTrainedModel, rollouts: Sequence[Rollout]) -> Tensor:
        with mixed_precision(model.device):
            return response_logprobs(model, rollouts, self.config.train.temperature)
