"""Where a stop string ends a response, for every sampler. A stop string counts only in the reply.

vLLM knows nothing of thinking. If it stops there, it is asked to go on without stop strings, and the rest is cut here.
"""

from bisect import bisect_left
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace

from transformers import PreTrainedTokenizerBase

from samrpo import thinking
from samrpo.backends.sampler import Request
from samrpo.backends.sampling import Sampling
from samrpo.records import Rollout
from samrpo.seeds import derive

Generate = Callable[[Request, Sampling], Awaitable[Rollout]]
"""Sends one request to vLLM."""


@dataclass(frozen=True)
class Stops:
    tokenizer: PreTrainedTokenizerBase
    end_ids: Collection[int]
    sampling: Sampling

    def has_just_stopped(self, request: Request, ids: Sequence[int]) -> bool:
        """Return whether the last token completes a stop string. It is quick, so it can follow every token."""
        stops = self.sampling.stop
        if not stops:
            return False
        # A token has at least one byte. One more is read, as a tokenizer may drop a leading space.
        tail_tokens = max(len(stop.encode()) for stop in stops) + 1
        tail = self.tokenizer.decode(list(ids[-tail_tokens:]))
        return any(stop in tail for stop in stops) and self._has_stopped(request, ids)

    async def sample_with_vllm(self, generate: Generate, request: Request) -> Rollout:
        """Sample a turn. It takes a second request if vLLM stops the first in its thinking."""
        start = await generate(request, self.sampling)
        ids = start.response_ids
        tokens_left = request.max_tokens - len(ids)
        if not self.sampling.stop or not tokens_left or ids[-1] in self.end_ids or self._has_stopped(request, ids):
            return start

        so_far = [*request.prompt_ids, *ids]
        second = replace(request, prompt_ids=so_far, max_tokens=tokens_left, seed=derive(request.seed, "rest"))
        rest = await generate(second, replace(self.sampling, stop=()))
        return self._cut(request, start.then(rest))

    def _cut(self, request: Request, turn: Rollout) -> Rollout:
        """Cut a turn after the token that completes a stop string."""
        ids = turn.response_ids
        # The fewest tokens that hold a stop string, or all of them.
        length = bisect_left(range(len(ids)), True, key=lambda count: self._has_stopped(request, ids[:count]))
        logprobs = turn.sampler_logprobs[:length] if turn.sampler_logprobs else None
        return Rollout(turn.prompt_ids, ids[:length], logprobs)

    def _has_stopped(self, request: Request, ids: Sequence[int]) -> bool:
        text = str(self.tokenizer.decode(list(ids)))
        return thinking.find_stop(text, request.think_opened, self.sampling.stop) is not None
