"""How responses are drawn in training and in evaluation, whichever engine draws them."""

import math
from dataclasses import dataclass
from typing import Any, Self

from samrpo.config import Config
from samrpo.errors import UserError

OBSERVATION_TOKENS = 2048
"""The room for what an environment's `reset` adds to a prompt, unless `data.max_prompt_tokens` is set."""


@dataclass(frozen=True)
class Sampling:
    n: int
    max_tokens: int
    """For all of an episode's turns, and what comes between them."""
    temperature: float
    """0 is greedy."""
    top_p: float = 1.0
    trains: bool = False
    """Whether an update will learn from these responses."""
    logprobs: bool = False
    """Whether rollouts have to come with `sampler_logprobs`."""
    stop: tuple[str, ...] = ()
    """A response ends with the token that completes one of these strings in its reply."""
    several_turns: bool = False
    """Whether an episode may go on after a turn."""

    @classmethod
    def for_training(cls, config: Config) -> Self:
        train = config.train
        return cls(
            train.group_size,
            train.max_response_tokens,
            train.temperature,
            train.top_p,
            trains=True,
            logprobs=config.loss.importance_cap is not None,
            stop=tuple(train.stop),
            several_turns=config.task.has_turns,
        )

    @classmethod
    def for_evaluation(cls, config: Config) -> Self:
        max_tokens = config.eval.max_response_tokens or config.train.max_response_tokens
        return cls(
            config.eval.samples,
            max_tokens,
            config.eval.temperature,
            config.eval.top_p,
            stop=tuple(config.train.stop),
            several_turns=config.task.has_turns,
        )

    @property
    def vllm_stop(self) -> dict[str, Any]:
        """vLLM's parameters for the stop strings. A string may be a special token."""
        if not self.stop:
            return {}
        return {"stop": list(self.stop), "skip_special_tokens": False, "spaces_between_special_tokens": False}


def longest_response(config: Config) -> int:
    """Return the most tokens that any of a run's responses may have, in training or evaluation."""
    caps = []
    if config.trains:
        caps.append(config.train.max_response_tokens)
    if config.data.eval:
        caps.append(Sampling.for_evaluation(config).max_tokens)
    return max(caps)


def longest_observed_prompt(config: Config, longest_in_data: int) -> int:
    """Return the most tokens that a prompt may have with an environment's text. Engines are sized before it exists."""
    limit = config.data.max_prompt_tokens or longest_in_data + OBSERVATION_TOKENS
    return max(limit, longest_in_data)  # That key does not limit the benchmarks.


def prompt_limits(config: Config, context: int | None) -> tuple[float, float]:
    """Return the longest prompts, in training and in evaluation, that leave room for a whole response."""
    training_cap = config.train.max_response_tokens
    evaluation_cap = Sampling.for_evaluation(config).max_tokens
    room = context or math.inf
    training = room - training_cap
    evaluation = room - evaluation_cap
    if evaluation <= 0 or (config.trains and training <= 0):
        cap = max(training_cap, evaluation_cap)
        raise UserError(
            f"Responses of {cap} tokens leave no room for a prompt in the model's context of {context}. "
            "Lower train.max_response_tokens, and eval.max_response_tokens if it is set."
        )
    return min(training, config.data.max_prompt_tokens or math.inf), evaluation
