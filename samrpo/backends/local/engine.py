"""`backend=local`: one model in this process both samples and learns."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from samrpo.advantages.batch import GradientProducts
from samrpo.backends.engine import Engine, Start
from samrpo.backends.local.gradients import KnownGradients
from samrpo.backends.local.policy import Policy
from samrpo.backends.local.recompute import recompute_layers
from samrpo.backends.local.sampler import sample
from samrpo.backends.local.update import Learner
from samrpo.pretrained import choose_device
from samrpo.records import Rollout
from samrpo.sampling import Sampling

if TYPE_CHECKING:
    from samrpo.backends.local.lora import Adapters

OPTIMIZER_FILE = "optimizer.pt"


def open_local(start: Start) -> AbstractContextManager[Engine]:
    return nullcontext(LocalEngine(start))


class LocalEngine:
    def __init__(self, start: Start) -> None:
        self.config, self._device = start.config, choose_device(start.config.backend.device)
        self._adapters: Adapters | None = None
        is_adapted = start.trains and self.config.lora.rank
        self.policy = Policy.load(start.model if is_adapted else start.policy, self._device)
        if is_adapted:
            from samrpo.backends.local import lora

            self._adapters = lora.Adapters(self.policy.model, start.model, self.config)
        if start.trains:
            self.learner = self._learner(start)

    def sample(
        self, prompts: Sequence[Sequence[int]], seeds: Sequence[int], sampling: Sampling, watch: Callable[[int], None]
    ) -> list[list[Rollout]]:
        groups = sample(self.policy, prompts, seeds, sampling, self.config.backend.sample_batch_tokens, watch)
        return [[Rollout(prompt, ids) for ids in group] for prompt, group in zip(prompts, groups, strict=True)]

    def update(self, rollouts: Sequence[Rollout], advantages: Sequence[float]) -> dict[str, float]:
        self._probe = Rollout(rollouts[0].prompt_ids, rollouts[0].response_ids[:1])
        return self.learner.update(rollouts, advantages)

    def gradient_products(self, rollouts: Sequence[Rollout]) -> GradientProducts:
        return KnownGradients(partial(self.learner.gradient, rollouts), len(rollouts)).products

    def save(self, folder: Path, final: bool) -> None:
        self.learner.check_healthy(self._probe)
        if self._adapters:
            self._adapters.save(folder)
            self.policy.tokenizer.save_pretrained(folder)
        else:
            self.policy.save(folder)
        if not final:
            torch.save(self.learner.optimizer.state_dict(), folder / OPTIMIZER_FILE)

    def _learner(self, start: Start) -> Learner:
        reference = None
        if self.config.loss.kl:
            reference = self._adapters.without if self._adapters else Policy.load(start.model, self._device).model
        if self.config.backend.gradient_checkpointing:
            recompute_layers(self.policy.model)
        learner = Learner(self.policy.model, reference, self.config)
        if start.checkpoint:
            if self._adapters:
                self._adapters.restore(start.checkpoint)
            state = torch.load(start.checkpoint / OPTIMIZER_FILE, map_location="cpu", weights_only=True)
            learner.optimizer.load_state_dict(state)
        return learner
