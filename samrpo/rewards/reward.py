"""A reward that is ready to call, built-in or a user's, and the N x K matrix that several of them fill."""

import inspect
import math
import numbers
import re
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from samrpo.errors import UserError, suggest
from samrpo.records import Problem, Response
from samrpo.rewards.builtin import BUILTIN, Builtin
from samrpo.rewards.classifier import reward_model
from samrpo.rewards.math.answers import requested_label
from samrpo.rewards.user import TrainerState, call_like_trl
from samrpo.user_code import import_named, source_digest


class RewardError(UserError):
    """A reward raised, or returned something other than one number or None for each response."""


@dataclass(frozen=True)
class Reward:
    name: str
    function: Callable[..., Any]
    options: Mapping[str, Any]
    """Without those of a built-in that are at their default."""
    fingerprint: str
    """Changes when its scores may: a built-in's version, or a hash of a user's source."""
    builtin: Builtin | None = None

    @property
    def per_response(self) -> bool:
        """Whether it may score responses as they finish. A user's function may compare them, unless it says so."""
        if self.function is reward_model:  # Beside the sampler it would want the same memory or cores.
            return bool(self.options.get("url") or re.fullmatch(r"cuda:[1-9]\d*", self.options.get("device", "")))
        return self.builtin is not None or getattr(self.function, "per_response", False) is True

    @property
    def thread_safe(self) -> bool:
        return self.builtin is not None and self.function is not reward_model

    def identity(self) -> dict[str, Any]:
        options = self.builtin.identify(**self.options) if self.builtin else dict(self.options)
        return {"options": options, "fingerprint": self.fingerprint}

    def score(self, responses: Sequence[Response], trainer: TrainerState | None = None) -> list[float]:
        """NaN where the reward does not apply."""
        try:
            returned = self._call(responses, trainer)
        except UserError:
            raise
        except BaseException as error:
            _raise_if_ctrl_c(error)
            where = self._find_failing_row(responses, trainer)
            raise RewardError(f"Reward {self.name} raised {error!r} {where}.") from error
        scores = _plain(returned)
        if not isinstance(scores, list | tuple) or len(scores) != len(responses):
            got = f"{len(scores)} scores" if isinstance(scores, list | tuple) else f"{returned!r:.60}"
            raise RewardError(f"Reward {self.name} returned {got} for {len(responses)} responses.")
        return [self._as_number(_plain(score), row, responses) for row, score in enumerate(scores)]

    def _call(self, responses: Sequence[Response], trainer: TrainerState | None) -> Any:
        if self.builtin:
            return self.function(responses, **self.options)
        return call_like_trl(self.function, responses, trainer or TrainerState(), self.options)

    def _as_number(self, score: Any, row: int, responses: Sequence[Response]) -> float:
        if score is None:
            return math.nan
        if isinstance(score, numbers.Real) and not math.isinf(score):
            return float(score)
        raise RewardError(
            f"Reward {self.name} returned {score!r:.60} {_place(row, responses)}. Return a finite number or None."
        )

    def _find_failing_row(self, responses: Sequence[Response], trainer: TrainerState | None) -> str:
        for row, response in enumerate(responses):
            try:
                self._call([response], trainer)
            except BaseException as error:
                _raise_if_ctrl_c(error)
                return _place(row, responses)
        return f"on a batch of {len(responses)} responses, but on no single row"


def load_reward(key: str, reward: str, options: Mapping[str, Any], prompts: str = "") -> Reward:
    """`key` is its place in the config. `reward` is a built-in's name or the dotted path of a user's function.

    `prompts` is what the task adds to each problem, which may say where the answer goes.
    """
    name = key.split(".", 2)[-1]
    if builtin := BUILTIN.get(reward):
        checked = _checked_options(f"{key}.options", builtin.function, options)
        builtin.function([], **checked)  # So that it can refuse its options before any model loads.
        function = builtin.function
        if (label := requested_label(prompts)) and "answer_after" in inspect.signature(function).parameters:
            function = partial(function, answer_after=label)
        return Reward(name, function, checked, f"version {builtin.version}", builtin)
    if "." not in reward:
        raise UserError(
            f"{key}.reward={reward} is neither built in nor a dotted path such as my_module.my_reward. "
            + suggest(reward, BUILTIN)
        )
    module, function = import_named(reward, "reward function")
    return Reward(name, function, options, source_digest(module, function))


def score_all(
    rewards: Sequence[Reward], responses: Sequence[Response], trainer: TrainerState | None = None
) -> NDArray[np.float64]:
    return np.column_stack([reward.score(responses, trainer) for reward in rewards])


def unusable_references(rewards: Sequence[Reward], problems: Sequence[Problem]) -> dict[int, str]:
    """The rows that these rewards cannot grade against, each with the reason."""
    references = [problem.reference or "" for problem in problems]
    graders = [reward.builtin for reward in rewards if reward.builtin and reward.builtin.needs_reference]
    reasons: dict[int, str] = {}
    for check in dict.fromkeys(grader.unusable_references for grader in graders):
        reasons |= check(references) if check else {}
    return reasons | {row: "it has no reference" for row, text in enumerate(references) if graders and not text}


def _checked_options(key: str, function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    taken = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
    for name in given.keys() - taken.keys():
        raise UserError(f"Unknown key {key}.{name}. {suggest(name, taken) if taken else 'It takes none.'}")
    checked = {}
    for name, parameter in taken.items():
        if name not in given and parameter.default is parameter.empty:
            raise UserError(f"Set {key}.{name}: this reward has no default for it.")
        value = given.get(name, parameter.default)
        try:
            checked[name] = TypeAdapter(parameter.annotation).validate_python(value, strict=True)
        except ValidationError as error:
            raise UserError(f"{key}.{name}={value}: {error.errors()[0]['msg']}.") from error
    return {name: value for name, value in checked.items() if value != taken[name].default}


def _raise_if_ctrl_c(error: BaseException) -> None:
    """A run's process ignores Ctrl-C, so there a KeyboardInterrupt is the reward's own."""
    if isinstance(error, KeyboardInterrupt) and signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        raise error


def _place(row: int, responses: Sequence[Response]) -> str:
    return f"on row {row} of the batch ({responses[row].problem.origin})"


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
