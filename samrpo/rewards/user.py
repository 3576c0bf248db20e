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

from samrpo.records import Response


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


def call_like_trl(
    function: Callable[..., Any], responses: Sequence[Response], trainer: TrainerState, options: Mapping[str, Any]
) -> Any:
    """Call a plain or async function with TRL's keyword arguments, leaving out those that it does not accept."""
    problems = [response.problem for response in responses]
    columns = dict.fromkeys(column for problem in problems for column in problem.columns)
    arguments: dict[str, Any] = {
        "reference": [problem.reference for problem in problems],
        **{column: [problem.columns.get(column) for problem in problems] for column in columns},
        "prompts": [problem.prompt for problem in problems],
        "completions": [_completion(response) for response in responses],
        "completion_ids": [list(response.token_ids) for response in responses],
    }
    # Copies, so that a reward which edits its arguments cannot alter the data.
    arguments = copy.deepcopy(arguments | dict(options))
    arguments |= {"trainer_state": trainer, "log_metric": trainer.log_metric, "log_extra": lambda *_, **__: None}
    parameters = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        arguments = {name: value for name, value in arguments.items() if name in parameters or name in options}
    scores = function(**arguments)
    return _runner().run(scores) if inspect.iscoroutine(scores) else scores


@cache
def _runner() -> asyncio.Runner:
    """Return the event loop that all calls share: a reward's semaphores and clients are tied to their first loop."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    atexit.register(runner.close)
    return runner


def _completion(response: Response) -> Any:
    is_chat = not isinstance(response.problem.prompt, str)
    return [{"role": "assistant", "content": response.text}] if is_chat else response.text
