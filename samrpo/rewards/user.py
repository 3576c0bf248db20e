"""Call a user's reward function with the arguments that TRL's GRPOTrainer would pass."""

import asyncio
import atexit
import copy
import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean
from typing import Any

from samrpo.errors import UserError, suggest
from samrpo.records import Response
from samrpo.threads import on_shared_loop

ALWAYS_GIVEN = ("prompts", "completions", "completion_ids", "reference", "trainer_state", "log_metric", "log_extra")


@dataclass
class TrainerState:
    """TRL's `trainer_state` argument. It also collects the values that rewards pass to `log_metric`."""

    global_step: int = 0
    """The number of finished steps."""
    max_steps: int = 0
    _logged: dict[str, list[float]] = field(default_factory=dict)
    _counts: Counter[str] = field(default_factory=Counter)

    def log_metric(self, name: str, value: float) -> None:
        self._logged.setdefault(name, []).append(float(value))

    def log_count(self, name: str, count: int) -> None:
        self._counts[name] += count

    def metrics(self) -> dict[str, float]:
        return {f"custom/{name}": fmean(values) for name, values in self._logged.items()} | dict(self._counts)


def needed_columns(function: Callable[..., Any], options: Mapping[str, Any]) -> list[str]:
    """Return the arguments that the function must get, and that only the data can give it."""
    return [
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and name not in (*ALWAYS_GIVEN, *options)
    ]


def is_wrapped(function: Callable[..., Any]) -> bool:
    return hasattr(function, "__wrapped__")


def check_options(key: str, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
    """Raise if the function cannot be called by keyword with these options."""
    # A wrapper that is a plain function is checked by its own parameters. Any other is checked by what it wraps.
    signature = inspect.signature(function, follow_wrapped=not inspect.isfunction(function))
    parameters = signature.parameters.values()
    for parameter in parameters:
        if parameter.kind is parameter.POSITIONAL_ONLY and parameter.default is parameter.empty:
            raise UserError(f"{key}.reward takes {parameter.name} only by position, but a reward is called by keyword.")
    names = [parameter.name for parameter in parameters]
    unknown = sorted(options.keys() - names)
    if unknown and not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        raise UserError(f"Unknown key {key}.options.{unknown[0]}. {suggest(unknown[0], names)}")


def accepted_by(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    """Return the offered keyword arguments that the function takes."""
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in offered.items() if takes_any or name in parameters}


def call_like_trl(
    function: Callable[..., Any], responses: Sequence[Response], trainer: TrainerState, options: Mapping[str, Any]
) -> Any:
    """Call a plain or async function with TRL's keyword arguments, leaving out those that it does not accept."""
    arguments: dict[str, Any] = {}
    for name, column in accepted_by(function, _columns(function, responses, options)).items():
        # Each row gets its own copy, so that a reward which edits one alters neither the data nor its group.
        arguments[name] = [copy.deepcopy(cell) for cell in column]
    arguments |= copy.deepcopy(dict(options))
    helpers = {"trainer_state": trainer, "log_metric": trainer.log_metric, "log_extra": lambda *_, **__: None}
    arguments |= accepted_by(function, helpers)
    transcripts = [response.transcript for response in responses if response.transcript]
    if transcripts and transcripts[0].environment is not None:
        arguments |= accepted_by(function, {"environments": [transcript.environment for transcript in transcripts]})

    scores = function(**arguments)
    if not inspect.iscoroutine(scores):
        return scores
    if transcripts:  # It may share a client with the tools.
        return on_shared_loop(scores).result().unwrap()
    return _runner().run(scores)


def _columns(
    function: Callable[..., Any], responses: Sequence[Response], options: Mapping[str, Any]
) -> dict[str, list[Any]]:
    """Return the arguments that have one value for each response."""
    problems = [response.problem for response in responses]
    names = dict.fromkeys(name for problem in problems for name in problem.columns)
    if not is_wrapped(function):  # A wrapper may supply an argument itself.
        names |= dict.fromkeys(needed_columns(function, options))  # A batch of a mixture may have no row with one.
    return {
        "reference": [problem.reference for problem in problems],
        **{name: [problem.columns.get(name) for problem in problems] for name in names},
        "prompts": [_prompt(response) for response in responses],
        "completions": [_completion(response) for response in responses],
        "completion_ids": [list(response.token_ids) for response in responses],
    }


@cache
def _runner() -> asyncio.Runner:
    """Return the event loop that all calls share: a reward's semaphores and clients are tied to their first loop."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    atexit.register(runner.close)
    return runner


def _prompt(response: Response) -> Any:
    observation = response.transcript.observation if response.transcript else ""
    return response.problem.observed(observation).prompt


def _completion(response: Response) -> Any:
    if response.transcript:
        return response.transcript.messages
    is_chat = not isinstance(response.problem.prompt, str)
    return [{"role": "assistant", "content": response.text}] if is_chat else response.text
