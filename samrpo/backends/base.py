"""What a backend has to provide. Data, rewards, advantages, logging and evaluation are shared."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from samrpo.advantages.batch import GradientProducts
from samrpo.backends.chat import ChatFormat
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.pretrained import ModelSource
from samrpo.records import Rollout
from samrpo.runs.folder import RunFolder
from samrpo.runs.process import StopRequest
from samrpo.sampling import Finished, Prompts, Sampling, Watch, ignore
from samrpo.tasks.task import Task


class DivergedError(UserError):
    def __init__(self, what: str, rate: str = "optim.lr") -> None:
        super().__init__(
            f"Training stopped at a non-finite {what}. The last good checkpoint, if there is one, is kept. "
            f"Try a lower {rate}."
        )


@dataclass(frozen=True)
class Start:
    """Where a run takes up its work."""

    config: Config
    task: Task
    folder: RunFolder
    stop: StopRequest
    model: ModelSource
    """The model before any training, which is also the KL term's reference."""
    step: int
    checkpoint: Path | None
    chat: ChatFormat
    longest_prompt: int

    @property
    def trains(self) -> bool:
        """False if only evaluation is left to do."""
        return self.step < self.config.train.steps

    @property
    def policy(self) -> ModelSource:
        return ModelSource(str(self.checkpoint)) if self.checkpoint else self.model


class Engine(Protocol):
    is_float32: bool
    """False if it may compute in bfloat16."""

    def sample(
        self, prompts: Prompts, seeds: Sequence[int], sampling: Sampling, watch: Watch, finished: Finished = ignore
    ) -> list[list[Rollout]]:
        """`sampling.n` rollouts of each prompt."""

    def logprobs(self, rollouts: Sequence[Rollout]) -> list[float]:
        """Each response token's log-probability at temperature 1, computed as for the loss."""

    def update(self, rollouts: Sequence[Rollout], advantages: Sequence[float]) -> dict[str, float]:
        """One step's optimiser steps, on rollouts that come group by group. Returns metrics."""

    def gradient_products(self, rollouts: Sequence[Rollout]) -> GradientProducts:
        """For the surrogate over all of these rollouts, at the policy that sampled them, without the KL term."""

    def save(self, folder: Path, final: bool) -> None:
        """The model in Hugging Face format and, unless it is final, what resuming needs."""


def open_engine(start: Start) -> AbstractContextManager[Engine]:
    if start.config.backend.name == "verl":
        from samrpo.backends.verl.engine import open_verl

        return open_verl(start)
    from samrpo.backends.local.engine import open_local

    return open_local(start)
