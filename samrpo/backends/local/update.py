"""The policy update: one optimiser step for each mini-batch, with ratios against the policy that sampled.

`Learner.update` is the entry point. `GradientCache` serves the methods and diagnostics that compare objectives'
gradients.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from samrpo.advantages.arrays import Floats
from samrpo.backends.base import SAMPLER_GAP, DivergedError
from samrpo.backends.footprint import gradients_held
from samrpo.backends.local import memory
from samrpo.backends.local.checkpointing import checkpointable_layers, checkpointing
from samrpo.backends.local.logprobs import shares_prompts
from samrpo.backends.local.loss import (
    importance_weights,
    kl_to_reference,
    logged_means,
    loss_weights,
    policy_loss,
    sampler_gaps,
    sampler_logprobs,
)
from samrpo.backends.local.memory import Result
from samrpo.backends.local.packing import pack, pack_groups
from samrpo.backends.local.policy import Policy
from samrpo.backends.local.precision import MasterWeights, mixed_precision
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.records import Rollout

log = logging.getLogger(__name__)

SPAN_TOLERANCE = 1e-9
"""The largest relative residual at which a column counts as a linear combination of others."""


@dataclass
class WeightedRollout:
    """A rollout in a mini-batch, which stands for all its duplicates there."""

    rollout: Rollout
    advantage: float
    weight: float = 0.0
    """The weight of each of its tokens in the loss, summed over its duplicates."""
    copies: int = 0
    old_logprobs_T: Tensor | None = None
    """None while the policy is still the one that sampled."""


class Learner:
    """Trains a policy with AdamW. The reference is that of the KL term, if there is one."""

    def __init__(self, policy: Policy, reference: Policy | None, config: Config) -> None:
        self.policy = policy
        self.model = policy.model
        self.reference = reference
        self.config = config
        self.masters = MasterWeights(self.model, policy.paths.working_copy)
        self._trained = self.masters.tensors
        optim = config.optim
        self.optimizer = torch.optim.AdamW(
            self._trained, optim.lr, (optim.betas[0], optim.betas[1]), weight_decay=optim.weight_decay, fused=True
        )
        self.micro_batch_tokens = config.backend.micro_batch_tokens or 0
        """If not configured, 0 until the first update, when everything else has taken its memory."""
        self.backoff = memory.Backoff("updating")
        self._is_on_gpu = memory.gpu_memory(self.model.device) is not None
        if config.backend.gradient_checkpointing and not checkpointable_layers(self.model):
            raise UserError(f"{type(self.model).__name__} does not support backend.gradient_checkpointing.")

    def update(self, rollouts: Sequence[Rollout], advantages: Sequence[float]) -> dict[str, float]:
        """Train on one step's rollouts, which come group by group. Return the step's metrics."""
        train = self.config.train
        size = (train.mini_batch or train.prompts_per_step) * train.group_size
        parts = [slice(start, start + size) for start in range(0, len(rollouts), size)]
        # A rollout whose advantage is 0 has a gradient only through the KL term or the entropy bonus.
        keep_zeros = self.reference is not None or self.config.loss.entropy > 0
        mini_batches = [self._deduplicate(rollouts[part], advantages[part], keep_zeros) for part in parts]

        for mini_batch in mini_batches[1:]:  # The first is on-policy, so it needs no old log-probabilities.
            self._in_micro_batches(mini_batch, self._store_old_logprobs)
        steps = [self._optimizer_step(mini_batch) for mini_batch in mini_batches]

        sums = {name: sum(step[name] for step in steps) for name in steps[0]}
        sums["tokens"] = sum(rollout.sampled_tokens for rollout in rollouts if not rollout.masked)
        return {
            "loss": sums["loss"] / len(steps),
            "grad_norm": sums["grad_norm"] / len(steps),
            **logged_means(sums),
            SAMPLER_GAP: sums["gap"] / sums["compared"] if sums["compared"] else math.nan,
        }

    def set_lr(self, lr: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = lr

    def gradient(self, rollouts: Sequence[Rollout], advantages: Sequence[float]) -> list[Tensor]:
        """Return the surrogate loss's gradient for each trained parameter, over all rollouts. Update nothing."""
        mini_batch = self._deduplicate(rollouts, advantages, keep_zeros=False)
        self._in_micro_batches(mini_batch, partial(self._accumulate_gradient, regularise=False))
        gradient = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in self._trained]
        self.optimizer.zero_grad()
        if not torch.nn.utils.get_total_norm(gradient).isfinite():
            raise DivergedError("loss or gradient")
        return gradient

    def allocate_optimizer(self) -> None:
        """Allocate AdamW's state before its first step, so that later measurements of free memory hold."""
        for weight in self._trained:
            if weight in self.optimizer.state:
                continue
            self.optimizer.state[weight] = {
                "step": weight.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }

    def load_optimizer(self, file: Path) -> None:
        """Load AdamW's state. The file is mapped, as the host may have no room for all of it."""
        state = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
        on_device = tree_map_only(Tensor, lambda mapped: mapped.to(self.model.device, copy=True), state)
        self.optimizer.load_state_dict(on_device)

    def check_room(self, longest: Rollout) -> None:
        """Run the longest rollout's backward pass beside every gradient that a step holds. Raise if it does not fit."""

        def attempt(micro_batch: Sequence[WeightedRollout]) -> None:
            count = gradients_held(self.config)
            gradients = [[torch.zeros_like(weight) for weight in self._trained] for _ in range(count)]
            for weight, gradient in zip(self._trained, gradients[0], strict=True):
                weight.grad = gradient
            self._accumulate_gradient(micro_batch, regularise=True)

        self._in_micro_batches([WeightedRollout(longest, advantage=1.0, weight=1.0)], attempt)
        self.optimizer.zero_grad()
        self.micro_batch_tokens = self.config.backend.micro_batch_tokens or 0  # The first update measures again.

    @torch.no_grad()
    def check_finite(self, rollout: Rollout) -> None:
        """Raise if a weight or a log-probability is not finite.

        An update with a finite loss can still ruin the weights, and those must not replace a good checkpoint.
        """
        finite = all(parameter.isfinite().all() for parameter in self._trained)
        if not finite or not self._logprobs(self.policy, [rollout]).isfinite().all():
            raise DivergedError("weight or log-probability")

    def _deduplicate(
        self, rollouts: Sequence[Rollout], advantages: Sequence[float], keep_zeros: bool
    ) -> list[WeightedRollout]:
        """Merge identical rollouts by adding their weights. Drop masked ones and, unless kept, advantages of 0.

        The weights are computed first, so a dropped rollout still counts in the loss's denominator.
        """
        weights = loss_weights(rollouts, self.config)
        distinct: dict[object, WeightedRollout] = {}
        for rollout, advantage, weight in zip(rollouts, advantages, weights, strict=True):
            if weight == 0 or (advantage == 0 and not keep_zeros):
                continue
            key = tuple(rollout.prompt_ids), tuple(rollout.response_ids), rollout.unsampled, advantage
            merged = distinct.setdefault(key, WeightedRollout(rollout, advantage))
            merged.weight += weight
            merged.copies += 1
        return list(distinct.values())

    def _optimizer_step(self, mini_batch: Sequence[WeightedRollout]) -> dict[str, float]:
        """Take one step on a mini-batch, and return its sums for the metrics.

        `gap` adds up `sampler_gaps`, and `compared` counts the tokens that have one. `logged_means` explains the rest.
        """
        totals = dict.fromkeys(("loss", "clipped", "gap", "compared"), 0.0)
        if self.reference is not None:
            totals |= {"kl": 0.0, "weight": 0.0}
        micro_batch_sums = self._in_micro_batches(mini_batch, partial(self._accumulate_gradient, regularise=True))
        for sums in micro_batch_sums:
            for name, value in sums.items():
                totals[name] += value.item()
        totals["grad_norm"] = self._clip_gradient()
        if not all(math.isfinite(total) for total in totals.values()):
            raise DivergedError("loss or gradient")

        self.optimizer.step()
        self.masters.refresh()
        self.optimizer.zero_grad()
        return totals

    def _accumulate_gradient(self, micro_batch: Sequence[WeightedRollout], regularise: bool) -> dict[str, Tensor]:
        """Compute one micro-batch's loss, run the backward pass, and return its sums for the metrics.

        `regularise` adds the KL term and the entropy bonus, where they are configured.
        """
        loss = self.config.loss
        rollouts = [item.rollout for item in micro_batch]
        lengths = [rollout.sampled_tokens for rollout in rollouts]
        advantages_T, weights_T, copies_T = self._per_token(micro_batch, lengths)

        entropies_T = None
        if regularise and loss.entropy:
            logprobs_T, entropies_T = self._logprobs(self.policy, rollouts, with_entropy=True).T
        else:
            logprobs_T = self._logprobs(self.policy, rollouts)
        # Either all have old log-probabilities, or none has, as the policy is still the one that sampled.
        stored = [item.old_logprobs_T for item in micro_batch if item.old_logprobs_T is not None]
        old_logprobs_T = torch.cat(stored) if stored else logprobs_T.detach()
        sampler_logprobs_T = sampler_logprobs(rollouts).to(old_logprobs_T)

        loss_T, clipped_T = policy_loss(logprobs_T, old_logprobs_T, advantages_T, lengths, loss)
        if loss.importance_cap:
            loss_T = loss_T * importance_weights(old_logprobs_T, sampler_logprobs_T, loss.importance_cap)
        if entropies_T is not None:
            loss_T = loss_T - loss.entropy * entropies_T

        gaps_T = sampler_gaps(old_logprobs_T, sampler_logprobs_T)
        sums = {"clipped": (clipped_T * copies_T).sum(), "gap": gaps_T.nansum(), "compared": gaps_T.isfinite().sum()}
        if regularise and self.reference is not None:
            with torch.no_grad():
                reference_logprobs_T = self._logprobs(self.reference, rollouts)
            kl_T = kl_to_reference(logprobs_T, reference_logprobs_T, old_logprobs_T, loss.kl_correction)
            loss_T = loss_T + loss.kl * kl_T
            sums |= {"kl": (kl_T * weights_T).sum(), "weight": weights_T.sum()}

        sums["loss"] = (loss_T * weights_T).sum()
        sums["loss"].backward()
        return {name: total.detach() for name, total in sums.items()}

    def _per_token(self, micro_batch: Sequence[WeightedRollout], lengths: Sequence[int]) -> Tensor:
        """Return three rows, with each token's advantage, weight and number of copies, on the model's device."""
        factors = [(item.advantage, item.weight, item.copies) for item in micro_batch]
        factors_N3 = torch.tensor(factors, dtype=self._trained[0].dtype)
        factors_T3 = factors_N3.repeat_interleave(torch.tensor(lengths), dim=0)
        return factors_T3.to(self.model.device).T

    def _clip_gradient(self) -> float:
        """Clip the gradient, and return its norm before clipping."""
        gradients = []
        for weight in self._trained:
            # AdamW skips a weight with no gradient, but still applies momentum for a gradient of zero.
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
            gradients.append(weight.grad)
        norm = torch.nn.utils.get_total_norm(gradients)
        limit = self.config.optim.max_grad_norm
        if limit and norm > limit:
            torch.nn.utils.clip_grads_with_norm_(self._trained, limit, norm)
        return norm.item()

    @torch.no_grad()
    def _store_old_logprobs(self, micro_batch: Sequence[WeightedRollout]) -> None:
        logprobs_T = self._logprobs(self.policy, [item.rollout for item in micro_batch])
        lengths = [item.rollout.sampled_tokens for item in micro_batch]
        for item, own_T in zip(micro_batch, logprobs_T.split(lengths), strict=True):
            item.old_logprobs_T = own_T

    def _in_micro_batches(
        self, mini_batch: Sequence[WeightedRollout], apply: Callable[[list[WeightedRollout]], Result]
    ) -> list[Result]:
        """Apply a function to each micro-batch. If memory runs out, clear the gradient and retry with less."""
        rollouts = [item.rollout for item in mini_batch]
        lengths = [len(rollout) for rollout in rollouts]
        always_checkpoints = self.config.backend.gradient_checkpointing

        def attempt(tokens: int) -> list[Result]:
            self.optimizer.zero_grad()
            batches = pack_groups(rollouts, tokens) if shares_prompts(self.model) else pack(lengths, tokens)
            results = []
            for packed in batches:
                longest = max(lengths[index] for index in packed)
                is_too_long = self._is_on_gpu and longest > tokens
                with checkpointing(self.model, enabled=always_checkpoints or is_too_long):
                    results.append(apply([mini_batch[index] for index in packed]))
            return results

        if not self.micro_batch_tokens:
            gradients = gradients_held(self.config)
            with checkpointing(self.model, enabled=always_checkpoints):
                self.micro_batch_tokens = memory.micro_batch_tokens(self.policy, gradients, self.config.task.has_turns)
            log.info("there is room for micro-batches of %d tokens", self.micro_batch_tokens)
        return self.backoff.run(attempt, planned=self.micro_batch_tokens, least=min(lengths, default=0))

    def _logprobs(self, policy: Policy, rollouts: Sequence[Rollout], with_entropy: bool = False) -> Tensor:
        with mixed_precision(policy.model.device):
            return policy.logprobs(rollouts, self.config.train.temperature, with_entropy)


class GradientCache:
    """Gives inner products of policy gradients for one step's rollouts, with as few backward passes as it can.

    A gradient is linear in its advantages, so a column of advantages that is a combination of earlier ones costs no
    backward pass. Each other column costs one, and a tensor of the trained weights' size for as long as this object
    lives. Shapes: N rollouts, M columns asked for, B columns in the basis.
    """

    def __init__(self, gradient_of: Callable[[Sequence[float]], list[Tensor]], rollouts: int) -> None:
        self._gradient_of = gradient_of
        self._gradients: list[list[Tensor]] = []
        self._basis_NB = np.zeros((rollouts, 0))
        self._products_BB = np.zeros((0, 0))

    def products(self, advantages_NM: Floats) -> Floats:
        """Return the M x M inner products of the gradients that the columns of advantages give."""
        for column_N in advantages_NM.T:
            residual_N = column_N - self._basis_NB @ self._coefficients(column_N)
            if np.linalg.norm(residual_N) > SPAN_TOLERANCE * np.linalg.norm(column_N):
                self._add_to_basis(column_N / np.abs(column_N).max())
        coefficients_BM = self._coefficients(advantages_NM)
        return coefficients_BM.T @ self._products_BB @ coefficients_BM

    def _coefficients(self, advantages: Floats) -> Floats:
        """Return the combination of the basis that comes nearest to these advantages."""
        return np.linalg.lstsq(self._basis_NB, advantages, rcond=None)[0].astype(np.float64)

    def _add_to_basis(self, column_N: Floats) -> None:
        gradient = self._gradient_of(column_N.tolist())
        self._gradients.append(gradient)
        self._basis_NB = np.column_stack([self._basis_NB, column_N])

        products_B = [_dot(gradient, other) for other in self._gradients]
        self._products_BB = np.pad(self._products_BB, (0, 1))
        self._products_BB[-1] = products_B
        self._products_BB[:, -1] = products_B


def _dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> float:
    return float(sum((a * b).sum(dtype=torch.float64) for a, b in zip(first, second, strict=True)))
