"""One episode's environment, which answers the model's calls and replies, and the life of a batch of them."""

import asyncio
import copy
import inspect
import logging
from collections.abc import Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from functools import partial

from samrpo.environments.instance import Instance
from samrpo.environments.results import clean_text, error_message, result_message
from samrpo.environments.toolkit import Toolkit
from samrpo.records import Call, Chat, Message, Problem
from samrpo.rewards.module_state import applied
from samrpo.runs.process import StopRequest
from samrpo.threads import CallThread, Outcome, outcome_within

log = logging.getLogger(__name__)

MAX_CALLS_AT_ONCE = 512
"""Of tools that are no methods, as each call takes a thread. Its time starts when it gets one."""
EXIT_SECONDS = 30
"""How long a batch's instances have to exit. A run that was told to stop saves only after that."""
STOP_POLL_SECONDS = 0.1


class Environment:
    """The task's tools, and the episode's instance of its environment class, if it has one."""

    def __init__(
        self, toolkit: Toolkit, room: asyncio.Semaphore, instance: Instance | None = None, observation: str = ""
    ) -> None:
        self._toolkit = toolkit
        self._room = room
        self.instance = instance
        self.observation = observation
        """What `reset` returned."""
        self.answered = 0
        self.errors: list[str] = []
        """The results of the answered calls that failed."""

    async def step(self, calls: Sequence[Call], text: str) -> Chat:
        """Return what follows a turn: its calls' results in order, or the user's next message. Nothing ends it."""
        if calls:
            return await asyncio.gather(*(self._answer(call) for call in calls))
        answer = await self.instance.on_reply(text) if self.instance else None
        return [] if answer is None else [{"role": "user", "content": clean_text(answer)}]

    async def reward(self) -> float | None:
        return await self.instance.get_reward() if self.instance else None

    async def _answer(self, call: Call) -> Message:
        """Return a call's result. Whatever goes wrong with it is the result too, for the model to learn from."""
        outcome = await self._run(call)
        self.answered += 1
        if outcome.error is None:
            return result_message(call.name, outcome.value)
        message = error_message(call.name, outcome.error)
        self.errors.append(message["content"])
        return message

    async def _run(self, call: Call) -> Outcome:
        tools = self._toolkit.tools
        if call.fault:
            return Outcome(error=ValueError(call.fault))
        if call.name not in tools:
            return Outcome(error=ValueError(f"There is no tool named {call.name}. The tools are: {', '.join(tools)}."))

        tool = tools[call.name]
        arguments = copy.deepcopy(call.arguments)  # Or a tool that edits one would edit the episode's record.
        if tool.function is None:
            assert self.instance
            method = getattr(self.instance.object, call.name)
            return await self.instance.call(partial(method, **arguments), tool.seconds)
        async with self._room:
            thread = CallThread()
            try:
                return await outcome_within(thread.submit(partial(tool.function, **arguments)), tool.seconds)
            finally:
                thread.abandon()


@contextmanager
def open_environments(
    toolkit: Toolkit, problems: Sequence[Problem], seeds: Sequence[int], stop: StopRequest
) -> Iterator[list[Environment]]:
    """Start an environment for each problem and seed. On leaving, exit each that was entered, whatever happened."""
    room = asyncio.Semaphore(MAX_CALLS_AT_ONCE)
    factory = toolkit.make_environment
    with applied(toolkit.state):
        if not factory:
            yield [Environment(toolkit, room) for _ in problems]
            return

        instances = [Instance(factory, problem, seed) for problem, seed in zip(problems, seeds, strict=True)]
        try:
            is_async = inspect.iscoroutinefunction(getattr(toolkit.environment_class, "reset", None))
            observations = _start_all(instances, stop, together=is_async)
            yield [Environment(toolkit, room, *pair) for pair in zip(instances, observations, strict=True)]
        finally:
            _exit_all(instances)


def _start_all(instances: Sequence[Instance], stop: StopRequest, together: bool) -> list[str]:
    """Return what each `reset` adds to its prompt. One at a time, they can share the global generators repeatably."""
    started = {instance: instance.start() for instance in instances} if together else {}
    observations = []
    for instance in instances:
        starting = started.get(instance) or instance.start()
        while not futures.wait([starting], STOP_POLL_SECONDS).done:
            stop.raise_if_requested()
        stop.raise_if_requested()
        observations.append(clean_text(instance.observation(starting.result())))
    return observations


def _exit_all(instances: Sequence[Instance]) -> None:
    """Exit them together. The rewards are in by now, so a failure only gets a warning."""
    done, late = futures.wait([instance.close() for instance in instances], EXIT_SECONDS)
    errors = [exiting.result().error for exiting in done if exiting.result().error is not None]
    if errors:
        log.warning("The environment's __exit__ raised %r.", errors[0])
    if late:
        log.warning("%d environments had not exited after %d seconds, and were left to it.", len(late), EXIT_SECONDS)
