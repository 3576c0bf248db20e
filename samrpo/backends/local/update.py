"""Inner products of policy gradients, for one step's rollouts.

The policy update: one optimiser step for each mini-batch, always against the policy that sampled.

Gradient checkpointing. transformers' own needs training mode, which would turn dropout on and the cache off.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from samrpo.advantages.arrays import Floats
from samrpo.backends.base import DivergedError
from samrpo.backends.local import memory
from samrpo.backends.local.logprobs import response_logprobs, shares_prompts
from samrpo.backends.local.loss import clipped_surrogate, kl_to_reference, token_shares
from samrpo.backends.local.memory import Result, pack, pack_groups
from samrpo.backends.local.precision import MasterWeights, mixed_precision
from samrpo.config import Config
from samrpo.records import Rollout

log = logging.getLogger(__name__)


SPANNED = 1e-9
"""The share of a column that may be left over, if it is to count as a combination of others."""


@dataclass
class Work:
    rollout: Rollout
    advantage: float
    share: float = 0.0
    old_logprobs_T: Tensor | None = None
    """None while the policy is still the one that sampled."""


class Learner:
    def __init__(self, model: PreTrainedModel, reference: PreTrainedModel | None, config: Config) -> None:
        self.model, self.reference, self.config = model, reference, config
        self.masters = MasterWeights(model)
        self._trained = self.masters.tensors
        self.optimizer = torch.optim.AdamW(
            self._trained, lr=config.optim.lr, weight_decay=config.optim.weight_decay, fused=True
        )
        self.micro_batch_tokens = config.backend.micro_batch_tokens or 0
        """0 until the first update, by when all else that needs memory has it."""

    def update(self, rollouts: Sequence[Rollout], advantages: Sequence[float]) -> dict[str, float]:
        """Rollouts come group by group. Returns metrics, averaged over the mini-batches."""
        train = self.config.train
        size = (train.mini_batch or train.prompts_per_step) * train.group_size
        parts = [slice(start, start + size) for start in range(0, len(rollouts), size)]
        mini_batches = [self._worth_reading(rollouts[part], advantages[part], self.reference) for part in parts]
        for work in mini_batches[1:]:
            self._in_micro_batches(work, self._note_old_logprobs)
        steps = [self._step(work) for work in mini_batches]
        return {name: sum(step[name] for step in steps) / len(steps) for name in steps[0]}

    def gradient(self, rollouts: Sequence[Rollout], advantages: Sequence[float]) -> list[Tensor]:
        """Of the surrogate's loss, by trained parameter, with the rollouts as one mini-batch. Nothing is updated."""
        work = self._worth_reading(rollouts, advantages, reference=None)
        self._in_micro_batches(work, partial(self._accumulate_gradient, reference=None))
        gradient = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._trained]
        self.optimizer.zero_grad()
        if not torch.nn.utils.get_total_norm(gradient).isfinite():
            raise DivergedError("loss or gradient")
        return gradient

    def allocate_optimizer(self) -> None:
        """Make AdamW's state now and not in its first step, so that free memory is what it will stay."""
        for weight in self._trained:
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            self.optimizer.state[weight] = {"step": weight.new_zeros((), dtype=torch.float32), **moments}

    @torch.no_grad()
    def check_healthy(self, rollout: Rollout) -> None:
        """An update can ruin the weights with a finite loss. Such weights must not replace a checkpoint."""
        finite = all(parameter.isfinite().all() for parameter in self._trained)
        if not finite or not self._logprobs(self.model, [rollout]).isfinite().all():
            raise DivergedError("weight or log-probability")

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

    def _step(self, work: Sequence[Work]) -> dict[str, float]:
        totals = {"loss": 0.0, "share/clipped": 0.0} | ({} if self.reference is None else {"kl": 0.0})
        for sums in self._in_micro_batches(work, partial(self._accumulate_gradient, reference=self.reference)):
            for name, value in sums.items():
                totals[name] += value.item()
        totals["grad_norm"] = self._clip_gradient()
        if not all(map(math.isfinite, totals.values())):
            raise DivergedError("loss or gradient")
        self.optimizer.step()
        self.masters.refresh()
        self.optimizer.zero_grad()
        return totals

    def _accumulate_gradient(self, batch: Sequence[Work], reference: PreTrainedModel | None) -> dict[str, Tensor]:
        rollouts = [item.rollout for item in batch]
        factors_N2 = torch.tensor([(item.advantage, item.share) for item in batch], dtype=self._trained[0].dtype)
        lengths_N = torch.tensor([len(rollout.response_ids) for rollout in rollouts])
        advantages_T, shares_T = factors_N2.repeat_interleave(lengths_N, dim=0).to(self.model.device).T
        logprobs_T = self._logprobs(self.model, rollouts)
        old = [item.old_logprobs_T for item in batch if item.old_logprobs_T is not None]
        old_logprobs_T = torch.cat(old) if old else logprobs_T.detach()
        loss_T, clipped_T = clipped_surrogate(logprobs_T, old_logprobs_T, advantages_T, self.config.loss)
        per_token = {"loss": loss_T, "share/clipped": clipped_T}
        if reference is not None:
            with torch.no_grad():
                reference_logprobs_T = self._logprobs(reference, rollouts)
            per_token["kl"] = kl_to_reference(logprobs_T, reference_logprobs_T)
            per_token["loss"] = loss_T + self.config.loss.kl * per_token["kl"]
        totals = {name: (values_T * shares_T).sum() for name, values_T in per_token.items()}
        totals["loss"].backward()
        return {name: total.detach() for name, total in totals.items()}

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

    @torch.no_grad()
    def _note_old_logprobs(self, batch: Sequence[Work]) -> None:
        logprobs_T = self._logprobs(self.model, [item.rollout for item in batch])
        for item, own_T in zip(batch, logprobs_T.split([len(i.rollout.response_ids) for i in batch]), strict=True):
            item.old_logprobs_T = own_T

    def _in_micro_batches(self, work: Sequence[Work], apply: Callable[[list[Work]], Result]) -> list[Result]:
        """Apply a function to each micro-batch. Out of memory, drop the gradient so far and start again smaller."""
        rollouts = [item.rollout for item in work]

        def attempt() -> list[Result]:
            self.optimizer.zero_grad()
            if not self.micro_batch_tokens:
                self.micro_batch_tokens = memory.micro_batch_tokens(self.model)
                log.info("updating in micro-batches of %d tokens", self.micro_batch_tokens)
            most = self.micro_batch_tokens
            packs = pack_groups(rollouts, most) if shares_prompts(self.model) else pack([*map(len, rollouts)], most)
            return [apply([work[index] for index in packed]) for packed in packs]

        return memory.retrying(attempt, lambda: self._use_less_memory(max(map(len, rollouts), default=0)))

    def _use_less_memory(self, longest: int) -> bool:
        """Shrink the micro-batch or, once the longest rollout goes alone, turn on gradient checkpointing."""
        if self.micro_batch_tokens > longest:
            self.micro_batch_tokens = self.micro_batch_tokens * 3 // 4
            log.info("out of memory: updating again in micro-batches of %d tokens", self.micro_batch_tokens)
            return True
        if memory.recomputes_layers(self.model):
            return False
        log.warning("A rollout of %d tokens does not fit the GPU, so gradient checkpointing is now on.", longest)
        memory.recompute_layers(self.model)
        self.micro_batch_tokens = self.config.backend.micro_batch_tokens or 0
        return True

    def _logprobs(self, model: PreTrainedModel, rollouts: Sequence[Rollout]) -> Tensor:
        with mixed_precision(model.device):
            return response_logprobs(model, rollouts, self.config.train.temperature)


class KnownGradients:
    """A gradient is linear in its advantages, so a combination of known columns costs no backward pass.

    Each other column costs one, and a copy of the trained weights in memory for as long as this object lives.
    """

    def __init__(self, gradient_of: Callable[[Sequence[float]], list[Tensor]], rollouts: int) -> None:
        self._gradient_of = gradient_of
        self._gradients: list[list[Tensor]] = []
        self._columns_NB = np.zeros((rollouts, 0))
        self._products_BB = np.zeros((0, 0))

    def products(self, advantages_NM: Floats) -> Floats:
        for column_N in advantages_NM.T:
            left_N = column_N - self._columns_NB @ self._mix(column_N)
            if np.linalg.norm(left_N) > SPANNED * np.linalg.norm(column_N):
                self._learn(column_N / np.abs(column_N).max())
        mixes_BM = self._mix(advantages_NM)
        return mixes_BM.T @ self._products_BB @ mixes_BM

    def _mix(self, advantages: Floats) -> Floats:
        return np.linalg.lstsq(self._columns_NB, advantages, rcond=None)[0].astype(np.float64)

    def _learn(self, column_N: Floats) -> None:
        self._gradients.append(gradient := self._gradient_of(column_N.tolist()))
        self._columns_NB = np.column_stack([self._columns_NB, column_N])
        self._products_BB = np.pad(self._products_BB, (0, 1))
        self._products_BB[-1] = self._products_BB[:, -1] = [_dot(gradient, other) for other in self._gradients]


def _dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> float:
    return float(sum((a * b).sum(dtype=torch.float64) for a, b in zip(first, second, strict=True)))
