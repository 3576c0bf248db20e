"""Threads for users' tools and environments. They are daemons, so a call that never returns holds up no exit."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from queue import SimpleQueue
from typing import Any, NamedTuple

_STARTING = threading.Lock()


class Outcome(NamedTuple):
    """What a call returned, or else what it raised."""

    value: Any = None
    error: BaseException | None = None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class CallThread:
    """Makes calls one after another, in one thread. An async function goes on to the shared event loop.

    With `inline`, that is the caller's own thread, for code that works only in the main one.
    """

    def __init__(self, inline: bool = False) -> None:
        self._calls = SimpleQueue[tuple[Callable[[], Any], Future[Outcome]] | None]()
        self._on_loop: Future[Outcome] | None = None
        self._is_inline = inline
        if not inline:
            threading.Thread(target=self._serve, daemon=True).start()

    def submit(self, function: Callable[[], Any]) -> Future[Outcome]:
        outcome = Future[Outcome]()
        if self._is_inline:
            outcome.set_result(self._call(function))
        else:
            self._calls.put((function, outcome))
        return outcome

    def close(self) -> None:
        """Let the thread end after the calls that it has been given."""
        self._calls.put(None)

    def cancel(self) -> bool:
        """Cancel the call under way if it is async, and return whether it was. Python cannot stop a plain one."""
        return self._on_loop is not None and self._on_loop.cancel()

    def _serve(self) -> None:
        for function, outcome in iter(self._calls.get, None):
            if outcome.set_running_or_notify_cancel():
                outcome.set_result(self._call(function))

    def _call(self, function: Callable[[], Any]) -> Outcome:
        try:
            value = function()
            if not inspect.isawaitable(value):
                return Outcome(value)
            self._on_loop = on_shared_loop(value)
            return self._on_loop.result()
        except BaseException as error:
            return Outcome(error=error)


async def outcome_within(call: Future[Outcome], seconds: float | None) -> Outcome:
    """Wait for a call. If it is late, its outcome is a TimeoutError."""
    waiting = asyncio.wrap_future(call)
    try:
        await asyncio.wait([waiting], timeout=seconds)
    finally:
        waiting.cancel()
    # Not `waiting`, which may have missed the news while the sampler held this loop.
    if call.done() and not call.cancelled():
        return call.result()
    return Outcome(error=TimeoutError(f"The call took more than {seconds:g} seconds."))


def on_shared_loop(awaitable: Awaitable[Any]) -> Future[Outcome]:
    """Run on the one event loop of all the episodes' async code, whose semaphores and clients are tied to a loop."""

    async def outcome() -> Outcome:
        try:
            return Outcome(await awaitable)
        except (Exception, SystemExit, KeyboardInterrupt) as error:  # The last two would end the loop.
            return Outcome(error=error)

    return asyncio.run_coroutine_threadsafe(outcome(), _shared_loop())


class _DaemonExecutor(ThreadPoolExecutor):
    """Serves `asyncio.to_thread`. The usual executor has few threads, and Python waits for them before it exits."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        result = Future[Any]()

        def run() -> None:
            try:
                result.set_result(function(*arguments, **options))
            except BaseException as error:
                result.set_exception(error)

        result.set_running_or_notify_cancel()
        threading.Thread(target=run, daemon=True).start()
        return result


def _shared_loop() -> asyncio.AbstractEventLoop:
    with _STARTING:  # `cache` alone would let two threads each start one.
        return _start_loop()


@cache
def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_DaemonExecutor())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
