"""The tool, the reward and the forced turns of episodes.py. Importing this module forces samrpo's sampler.

A small model would seldom call a tool. So each side computes every token's logits with its own decoder, and then
`force` replaces them. Digits are drawn at random, so that a group's episodes differ from their first call on.
A run therefore warns that its sampler and its trainer differ.
"""

import os
import time
from collections.abc import Sequence
from functools import cache
from typing import Any
from unittest import mock

import torch
from step_time import MODEL, luck
from torch import Tensor
from transformers import AutoTokenizer

from samrpo.backends.local import decoding, sampler
from samrpo.training.generation import Generator

CALLS = "BENCHMARK_CALLS"
CALL_SECONDS = "BENCHMARK_CALL_SECONDS"
"""Environment variables, as a run has a process of its own."""

CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 999, "b": 999}}\n</tool_call><|im_end|>'
ANSWER = "The shop sold 9999 loaves of bread in all.<|im_end|>"
"""Each 9 stands for any digit but 0."""


def add(a: int, b: int) -> int:
    """Add two whole numbers.

    Args:
        a: The first number.
        b: The second number.

    Returns:
        Their sum.
    """
    time.sleep(float(os.environ[CALL_SECONDS]))
    return a + b


def checked_luck(completions: list[Any], **_: Any) -> list[float]:
    """Return `luck`, or raise unless every episode got the result of each of its calls, and then answered."""
    for messages in completions:
        results = [message["content"] for message in messages if message["role"] == "tool"]
        assert len(results) == int(os.environ[CALLS]), messages
        assert all(result.isdigit() for result in results), messages
        assert messages[-1]["content"].endswith("in all."), messages
    return luck(completions)


def force(contexts: Sequence[Sequence[int]], logits_NV: Tensor) -> Tensor:
    """Return logits under which each context goes on as the script says."""
    forced_NV = torch.full_like(logits_NV, -torch.inf)
    for row, context in enumerate(contexts):
        forced_NV[row, _allowed_after(context)] = 0
    return forced_NV


def _allowed_after(context: Sequence[int]) -> Sequence[int]:
    opening = _encode("<|im_start|>assistant\n")
    starts = [place for place, token in enumerate(context) if token == opening[0]]
    calls_made = (len(starts) - 3) // 2  # The prompt opens three messages, and each call two more.
    turn = CALL if calls_made < int(os.environ[CALLS]) else ANSWER
    token = _encode(turn)[len(context) - starts[-1] - len(opening)]
    return _encode("123456789") if [token] == _encode("9") else [token]


@cache
def _encode(text: str) -> list[int]:
    ids: list[int] = _tokenizer().encode(text, add_special_tokens=False)
    return ids


@cache
def _tokenizer() -> Any:
    return AutoTokenizer.from_pretrained(MODEL)


class ForcedDecoder:
    """The decoder that samrpo would choose, with its logits passed through `force`."""

    def __init__(self, model: Any, prompts: Sequence[Sequence[int]], *more: Any) -> None:
        self._decoder = decoding.start_decoding(model, prompts, *more)
        self._contexts = prompts
        self.past = self._decoder.past

    def logits(self) -> Tensor:
        return force(self._contexts, self._decoder.logits())

    def advance(self, rows_N: Tensor, tokens_N: Tensor) -> None:
        self._decoder.advance(rows_N, tokens_N)
        pairs = zip(rows_N.tolist(), tokens_N.tolist(), strict=True)
        self._contexts = [[*self._contexts[row], token] for row, token in pairs]


# Only in episodes: the check before step 1 compares the sampler's own probabilities with the model's.
Generator.generate = mock.patch.object(sampler, "start_decoding", ForcedDecoder)(Generator.generate)
