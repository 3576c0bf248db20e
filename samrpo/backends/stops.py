"""Where a stop string ends a response, for every sampler. A stop string counts only in the reply.

vLLM knows nothing of thinking. If it stops there, it is asked to go on without stop strings, and the rest is cut here.
"""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from transformers import PreTrainedTokenizerBase

from samrpo import thinking
from samrpo.backends.sampling import Sampling
from samrpo.records import Rollout


@dataclass(frozen=True)
class Stops:
    """The stop strings of one batch. `prompt` is always a prompt's place in that batch."""

    tokenizer: PreTrainedTokenizerBase
    end_ids: Collection[int]
    sampling: Sampling

    def has_just_stopped(self, prompt: int, ids: Sequence[int]) -> bool:
        """Return whether the last token completes a stop string. It is quick, so it can follow every token."""
        stops = self.sampling.stop
        if not stops:
            return False
        # A token has at least one byte. One more is read, as a tokenizer may drop a leading space.
        tail_tokens = max(len(stop.encode()) for stop in stops) + 1
        tail = self.tokenizer.decode(list(ids[-tail_tokens:]))
        return any(stop in tail for stop in stops) and self._has_stopped(prompt, ids)

    def tokens_left(self, prompt: int, ids: Sequence[int]) -> int:
        """Return how many more tokens a response may have. It is 0 unless vLLM stopped it in its thinking."""
        if not self.sampling.stop or ids[-1] in self.end_ids or self._has_stopped(prompt, ids):
            return 0
        return self.sampling.max_tokens - len(ids)

    def join(self, prompt: int, start: Rollout, rest: Rollout) -> Rollout:
        """Join the two parts of a response, and cut it after the token that completes a stop string."""
        ids = [*start.response_ids, *rest.response_ids]
        # The fewest tokens that hold a stop string, or all of them.
        length = bisect_left(range(len(ids)), True, key=lambda count: self._has_stopped(prompt, ids[:count]))
        logprobs = [*(start.sampler_logprobs or ()), *(rest.sampler_logprobs or ())]
        return replace(start, response_ids=ids[:length], sampler_logprobs=logprobs[:length] or None)

    def _has_stopped(self, prompt: int, ids: Sequence[int]) -> bool:
        text = str(self.tokenizer.decode(list(ids)))
        think_opened = prompt in self.sampling.think_opened
        return thinking.find_stop(text, think_opened, self.sampling.stop) is not None
