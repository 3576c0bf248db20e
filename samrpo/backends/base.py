"""The interface of a backend. Data, rewards, advantages, logging and evaluation are shared by all backends."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from samrpo.advantages.batch import GradientProducts
from samrpo.backends.chat import ChatFormat
from samrpo.backends.probe import PROBE_TOKENS, probe_ids
from samrpo.backends.sampler import Sampler
from samrpo.backends.sampling import Sampling, longest_response
from samrpo.backends.turns import TurnFormat
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.pretrained import ModelSource
from samrpo.records import Rollout
from samrpo.runs.folder import RunFolder
from samrpo.runs.process import StopRequest
from samrpo.tasks.task import Task

SAMPLER_GAP = "sampler_gap"
"""The metric that says how far the sampler's probability of a token is from the trainer's, on average."""


class DivergedError(UserError):
    def __init__(self, what: str, rate: str = "optim.lr") -> None:
        super().__init__(
            f"Training stopped at a non-finite {what}. The last good checkpoint, if there is one, is kept. "
            f"Try a lower {rate}."
        )


@dataclass(frozen=True)
class RunContext:
    """What the trainer and a backend need to start a run, or to resume it."""

    config: Config
    task: Task
    folder: RunFolder
    stop: StopRequest
    model: ModelSource
    """The model before any training, which is also the KL term's reference."""
    step: int
    """How many steps are already done."""
    checkpoint: Path | None
    chat: ChatFormat
    longest_prompt: int
    turns: TurnFormat

    @property
    def trains(self) -> bool:
        """False if only evaluation is left to do."""
        return self.step < self.config.train.steps

    @property
    def policy(self) -> ModelSource:
        """The weights to load: the checkpoint's, or else the starting model's."""
        return self.model.at(self.checkpoint) if self.checkpoint else self.model

    @property
    def longest_rollout(self) -> int:
        """The most tokens that a prompt and its response may have, in training or evaluation."""
        longest = self.longest_prompt + longest_response(self.config)
        return min(longest, self.chat.context or longest)

    def probe(self, samples: int) -> tuple[list[int], Sampling]:
        """Return a prompt on which to check a sampler, and how to sample it, within the run's own lengths."""
        temperature = self.config.train.temperature if self.trains else 1.0
        response_tokens = min(16, longest_response(self.config))
        prompt_tokens = min(PROBE_TOKENS, self.longest_rollout) - response_tokens
        sampling = Sampling(
            samples, response_tokens, temperature, logprobs=True, several_turns=self.config.task.has_turns
        )
        return probe_ids(self.chat.tokenizer, prompt_tokens), sampling


class Engine(Protocol):
    """A policy that can sample, learn and be saved."""

    is_float32: bool
    """False if it may compute in bfloat16."""

    def sampler(self, sampling: Sampling) -> AbstractAsyncContextManager[Sampler]:
        """Open a sampler with the newest weights, for one batch of episodes."""

    def logprobs(self, rollouts: Sequence[Rollout], temperature: float) -> list[float]:
        """Return each sampled token's log-probability, computed as the loss computes it."""

    def update(self, rollouts: Sequence[Rollout], advantages: Sequence[float]) -> dict[str, float]:
        """Take one optimiser step for each mini-batch, and return metrics. The rollouts come group by group."""

    def gradient_products(self, rollouts: Sequence[Rollout]) -> GradientProducts:
        """Return a function that gives inner products of the policy loss's gradients on these rollouts."""

    def load_weights(self, checkpoint: Path | None) -> None:
        """Take the weights of one of the run's checkpoints, or the starting model's. The optimiser stays as it is."""

    def save(self, folder: Path, model_only: bool) -> None:
        """Save the model in Hugging Face format and, unless `model_only`, the optimiser."""
