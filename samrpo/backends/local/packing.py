"""Pack rollouts into batches that stay within a budget of tokens."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from samrpo.records import Rollout

MAX_QUERIES = 4
MAX_KEYS = 20
"""Limits on a batch's padded queries and keys, as multiples of its token budget.

Only attention pads, and only there does each response have its own copy of the prompt.
"""
FULL = 0.95
"""A batch that has used this fraction of its budget takes no further group."""


def pack(lengths: Sequence[int], max_tokens: int) -> Iterator[list[int]]:
    """Yield batches of indices, each within `max_tokens` once padded. An item over the limit goes alone."""
    batch: list[int] = []
    shortest_first = sorted(range(len(lengths)), key=lambda index: lengths[index])
    for index in shortest_first:
        if batch and (len(batch) + 1) * lengths[index] > max_tokens:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def pack_groups(rollouts: Sequence[Rollout], max_tokens: int) -> Iterator[list[int]]:
    """Like `pack`, but without padding, and a prompt counts once for those of its group that share a batch."""
    longest_first = sorted(range(len(rollouts)), key=lambda index: -len(rollouts[index].response_ids))
    by_prompt = defaultdict(list)
    for index in longest_first:
        by_prompt[tuple(rollouts[index].prompt_ids)].append(index)

    groups = list(by_prompt.values())
    while groups:
        batch = _Batch(rollouts, max_tokens)
        for group in groups:
            if batch.tokens < FULL * max_tokens:
                batch = batch.with_part_of(group)
        yield sorted(batch.indices)
        taken = set(batch.indices)
        groups = [[index for index in group if index not in taken] for group in groups]
        groups = [group for group in groups if group]


@dataclass(frozen=True)
class _Batch:
    rollouts: Sequence[Rollout]
    max_tokens: int
    indices: tuple[int, ...] = ()
    tokens: int = 0
    longest_response: int = 0
    longest_rollout: int = 0

    def with_part_of(self, group: Sequence[int]) -> "_Batch":
        """Return this batch with as much of the group as fits, unless splitting the group would not pay."""
        # However long the prompt, half the budget is for responses, or each would recompute the prompt.
        prompt_tokens = min(len(self.rollouts[group[0]].prompt_ids), self.max_tokens // 2)
        grown = self
        for index in group:
            is_first_of_group = grown is self
            tried = grown._with(index, prompt_tokens if is_first_of_group else 0)
            if tried._fits() or not grown.indices:  # An empty batch takes even a rollout that is over the limit.
                grown = tried
        if not self.indices:  # A batch's first group is always taken, or packing would never end.
            return grown

        # The rest of a split group pays for the prompt again, so this part's responses must be at least as long.
        is_whole = len(grown.indices) == len(self.indices) + len(group)
        outweighs_prompt = grown.tokens - self.tokens >= 2 * prompt_tokens
        return grown if is_whole or outweighs_prompt else self

    def _with(self, index: int, prompt_tokens: int) -> "_Batch":
        rollout = self.rollouts[index]
        return _Batch(
            self.rollouts,
            self.max_tokens,
            indices=(*self.indices, index),
            tokens=self.tokens + prompt_tokens + len(rollout.response_ids),
            longest_response=max(self.longest_response, len(rollout.response_ids)),
            longest_rollout=max(self.longest_rollout, len(rollout)),
        )

    def _fits(self) -> bool:
        padded_row = max(self.longest_response / MAX_QUERIES, self.longest_rollout / MAX_KEYS)
        padded = len(self.indices) * padded_row
        return max(self.tokens, padded) <= self.max_tokens
