"""The interface of a sampler, and the loop that runs a batch of episodes on one.

An episode is an async function that awaits the sampler once for each turn. The sampler batches the requests.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence, Set
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol, TypeVar

from samrpo.backends.sampling import Sampling
from samrpo.records import Rollout

POLL_SECONDS = 0.005
"""How long a sampler waits when it has nothing to do."""

Result = TypeVar("Result")
OnTokens = Callable[[int], None]
"""Called often during sampling, with the number of new tokens. It may raise, to stop sampling."""


@dataclass(frozen=True)
class Request:
    """A request for one turn."""

    row: int
    """The episode's place in its batch. Rows are ordered by problem."""
    prompt_ids: Sequence[int]
    """All that came before this turn."""
    max_tokens: int
    seed: int
    member: int
    """The episode's place in its group, whose members share the seed."""
    think_opened: bool = False
    """Whether the prompt has already opened the thinking."""


class Sampler(Protocol):
    """Samples the turns of one batch of episodes."""

    async def __call__(self, request: Request) -> Rollout:
        """Return a turn. It ends with an end token or a stop string, or else has `max_tokens` tokens."""

    async def advance(self, playing: Set[int], on_tokens: OnTokens) -> None:
        """Work on the requests, or wait a moment if there are none. `playing` has the rows that have not ended."""


OpenSampler = Callable[[Sampling], AbstractAsyncContextManager[Sampler]]
"""Opens a sampler for one batch. vLLM wakes as it opens, and sleeps as it closes."""


def ignore(*_: object) -> None:
    """Do nothing: the default callback."""


def run_batch(
    opening: AbstractAsyncContextManager[Sampler],
    play: Callable[[Sampler, int], Awaitable[Result]],
    rows: int,
    on_tokens: OnTokens = ignore,
) -> list[Result]:
    """Run `play(sampler, row)` for all rows at once, and return their results. The first error stops them all."""
    playing = set(range(rows))

    async def play_row(sampler: Sampler, row: int) -> Result:
        result = await play(sampler, row)
        playing.remove(row)
        return result

    async def play_all() -> list[Result]:
        async with opening as sampler, asyncio.TaskGroup() as group:
            tasks = [group.create_task(play_row(sampler, row)) for row in range(rows)]
            while playing:
                await asyncio.sleep(0)  # The episodes make their requests.
                on_tokens(0)
                if playing:
                    await sampler.advance(playing, on_tokens)
        return [task.result() for task in tasks]

    try:
        # With a factory, the thread's own loop is left alone, which a user's reward may ask for.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(play_all())
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
    raise first


def sample_groups(
    open_sampler: OpenSampler, prompts: Sequence[Sequence[int]], seeds: Sequence[int], sampling: Sampling
) -> list[list[Rollout]]:
    """Sample `sampling.n` single turns after each prompt."""

    async def play(sampler: Sampler, row: int) -> Rollout:
        group, member = divmod(row, sampling.n)
        return await sampler(Request(row, prompts[group], sampling.max_tokens, seeds[group], member))

    rollouts = run_batch(open_sampler(sampling), play, len(prompts) * sampling.n)
    return [rollouts[first : first + sampling.n] for first in range(0, len(rollouts), sampling.n)]
