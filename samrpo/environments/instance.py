"""One episode's instance of the user's environment class.

It has a thread of its own, where it is made and its methods run one at a time. So it needs no locks, and may hold what
is tied to a thread, such as an SQLite connection.
"""

import asyncio
import copy
import inspect
import math
import numbers
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.threads import CallThread, Outcome, outcome_within


class Instance:
    """Holds the user's object. Its methods that are no tools have no time limit, and their errors stop the run."""

    def __init__(self, factory: Callable[[], Any], problem: Problem, seed: int) -> None:
        self._factory = factory
        self._problem = problem
        self._seed = seed
        self._thread = CallThread()
        self._in_order = asyncio.Lock()
        self._is_entered = False
        self.object: Any = None

    def start(self) -> Future[Outcome]:
        """Begin to make, enter and reset the object. `observation` reads the outcome."""
        return self._thread.submit(self._start)

    def observation(self, started: Outcome) -> str:
        """Return the text that `reset` adds to the prompt. Raise if the start failed."""
        return self._text("reset", self._unwrap("__init__, __enter__ or reset", started)) or ""

    async def call(self, method: Callable[[], Any], seconds: float | None = None) -> Outcome:
        """Call one of the object's methods, after any earlier calls."""
        async with self._in_order:
            running = self._thread.submit(method)
            try:
                return await outcome_within(running, seconds)
            finally:
                if not running.done():  # The thread may never be free again.
                    self._thread.abandon()
                    self._thread = CallThread()

    async def on_reply(self, text: str) -> str | None:
        """Return the user's next message, or None to end the episode."""
        return self._text("on_reply", await self._hook("on_reply", text))

    async def get_reward(self) -> float | None:
        score = await self._hook("get_reward")
        number = score.tolist() if hasattr(score, "tolist") else score
        if number is None:
            return None
        if not isinstance(number, numbers.Real) or math.isinf(number):
            raise self._failure(f"get_reward returned {score!r:.60}, and not a finite number or None,")
        return float(number)

    def close(self) -> Future[Outcome]:
        """Begin to exit the object, after any start that is under way."""
        exiting = self._thread.submit(self._exit)
        self._thread.close()
        return exiting

    def _start(self) -> Any:
        from transformers import set_seed  # Imported late, since it loads torch.

        set_seed(self._seed % 2**32)  # The class may draw on the global generators.
        self.object = self._factory()
        if hasattr(type(self.object), "__enter__"):
            self.object.__enter__()
        self._is_entered = True
        return self.object.reset(**_row_for(self.object.reset, self._problem))

    def _exit(self) -> None:
        if self._is_entered and hasattr(type(self.object), "__exit__"):
            self.object.__exit__(None, None, None)

    async def _hook(self, name: str, *arguments: Any) -> Any:
        """Return what a method that is no tool returns, or None if the class lacks it."""
        if not hasattr(type(self.object), name):
            return None
        return self._unwrap(name, await self.call(partial(getattr(self.object, name), *arguments)))

    def _unwrap(self, hook: str, outcome: Outcome) -> Any:
        if outcome.error is not None:
            raise self._failure(f"{hook} raised {outcome.error!r}") from outcome.error
        return outcome.value

    def _text(self, hook: str, returned: Any) -> str | None:
        if returned is not None and not isinstance(returned, str):
            raise self._failure(f"{hook} returned {returned!r:.60}, and not text or None,")
        return returned

    def _failure(self, what: str) -> UserError:
        return UserError(f"The environment's {what} on {self._problem.origin}.")


def _row_for(reset: Callable[..., Any], problem: Problem) -> dict[str, Any]:
    """Return a copy of the problem's row, without the columns that `reset` does not take."""
    row = {"reference": problem.reference, **problem.columns, "prompt": problem.prompt}
    parameters = inspect.signature(reset).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return copy.deepcopy({name: cell for name, cell in row.items() if takes_any or name in parameters})
