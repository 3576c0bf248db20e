"""How responses are drawn in training and in evaluation, whichever engine draws them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.records import Rollout

Prompts = Sequence[Sequence[int]]
OnTokens = Callable[[int], None]
"""Called during sampling with the number of new tokens. It may raise, to stop sampling."""
OnRollout = Callable[[int, Rollout], None]
"""Called with each rollout's row and the rollout, as soon as it ends. Rows are ordered by prompt."""


def ignore(*_: object) -> None:
    """Do nothing: the default callback."""


@dataclass(frozen=True)
class Sampling:
    n: int
    max_tokens: int
    temperature: float
    """0 is greedy."""
    top_p: float = 1.0
    trains: bool = False
    """Whether an update will learn from these responses."""
    logprobs: bool = False
    """Whether rollouts have to come with `sampler_logprobs`."""
    stop: tuple[str, ...] = ()
    """A response ends with the token that completes one of these strings in its reply."""
    think_opened: frozenset[int] = frozenset()
    """The places in the batch of the prompts that have already opened the thinking."""

    @classmethod
    def for_training(cls, config: Config) -> Self:
        train, logprobs = config.train, config.loss.importance_cap is not None
        return cls(
            train.group_size,
            train.max_response_tokens,
            train.temperature,
            train.top_p,
            trains=True,
            logprobs=logprobs,
            stop=(*train.stop,),
        )

    @classmethod
    def for_evaluation(cls, config: Config) -> Self:
        max_tokens = config.eval.max_response_tokens or config.train.max_response_tokens
        return cls(
            config.eval.samples, max_tokens, config.eval.temperature, config.eval.top_p, stop=(*config.train.stop,)
        )

    @property
    def vllm_stop(self) -> dict[str, Any]:
        """vLLM's parameters for the stop strings. A string may be a special token."""
        as_written = {"skip_special_tokens": False, "spaces_between_special_tokens": False}
        return {"stop": list(self.stop), **as_written} if self.stop else {}


def in_groups(rollouts: Mapping[int, Rollout], size: int) -> list[list[Rollout]]:
    """Split rollouts, keyed by row, into a list for each prompt."""
    return [[rollouts[first + member] for member in range(size)] for first in range(0, len(rollouts), size)]


def longest_response(config: Config) -> int:
    """Return the most tokens that any of a run's responses may have, in training or evaluation."""
    in_evaluation = [Sampling.for_evaluation(config).max_tokens] if config.data.eval else []
    return max(in_evaluation + [config.train.max_response_tokens] * config.trains)


def prompt_limits(config: Config, context: int | None) -> tuple[float, float]:
    """Return the longest prompts, in training and in evaluation, that leave room for a whole response."""
    caps = [sampling(config).max_tokens for sampling in (Sampling.for_training, Sampling.for_evaluation)]
    training, evaluation = ((context or math.inf) - cap for cap in caps)
    if evaluation <= 0 or (config.trains and training <= 0):
        raise UserError(
            f"Responses of {max(caps)} tokens leave no room for a prompt in the model's context of {context}. "
            "Lower train.max_response_tokens, and eval.max_response_tokens if it is set."
        )
    return min(training, config.data.max_prompt_tokens or math.inf), evaluation
