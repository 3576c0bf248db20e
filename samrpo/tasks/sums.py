"""The embedded task: add up three to five digits. `long_sums` has five to seven, mostly beyond the warm start.

Writing out the running totals helps accuracy and costs tokens:
`7+5+9` may be answered by `<think>7+5=12+9=21</think>`, a newline and `<answer>21</answer>`.
"""

import itertools
import random
import zlib
from collections.abc import Callable, Sequence
from functools import partial

from samrpo.records import Chat, Message, Problem

TERMS = (3, 4, 5)
MORE_TERMS = (5, 6, 7)
MISFORMATTED_FRACTION = 0.15


def problems(count: int, held_out: bool, lengths: Sequence[int] = TERMS) -> list[Problem]:
    return distinct_problems(count, held_out, partial(_draw_terms, lengths=lengths))


def distinct_problems(
    count: int, held_out: bool, draw_terms: Callable[[random.Random, bool], list[int]]
) -> list[Problem]:
    rng = random.Random(int(held_out))
    found: dict[str, Problem] = {}
    while len(found) < count:
        terms = draw_terms(rng, held_out)
        found[_prompt(terms)] = as_problem(terms)
    return list(found.values())


def draw_in_split(rng: random.Random, held_out: bool, count: int, digits: int) -> list[int]:
    """Draw the terms of a sum. A hash of the prompt decides its split, so training and held-out never overlap."""
    while True:
        terms = [rng.randint(10 ** (digits - 1), 10**digits - 1) for _ in range(count)]
        is_held_out = zlib.crc32(_prompt(terms).encode()) % 5 == 0
        if is_held_out == held_out:
            return terms


def as_problem(terms: list[int]) -> Problem:
    prompt = _prompt(terms)
    return Problem(prompt, str(sum(terms)), origin=f"sum {prompt}")


def worked_example(rng: random.Random, share_with_steps: float) -> Chat:
    """Return a training problem and a correct reply, for the warm start."""
    terms = _draw_terms(rng, held_out=False, lengths=TERMS)
    totals = list(itertools.accumulate(terms))
    additions = (f"+{term}={total}" for term, total in zip(terms[1:], totals[1:], strict=True))
    steps = f"{terms[0]}{''.join(additions)}" if rng.random() < share_with_steps else ""
    problem = as_problem(terms)
    return [*problem.chat, worked_reply(rng, problem, steps)]


def worked_reply(rng: random.Random, problem: Problem, steps: str) -> Message:
    """Return a reply with the right answer. Some lack the newline that the format asks for."""
    gap = "" if rng.random() < MISFORMATTED_FRACTION else "\n"
    return {"role": "assistant", "content": f"<think>{steps}</think>{gap}<answer>{problem.reference}</answer>"}


def _draw_terms(rng: random.Random, held_out: bool, lengths: Sequence[int]) -> list[int]:
    count = rng.choice(lengths)
    return draw_in_split(rng, held_out, count, digits=1)


def _prompt(terms: list[int]) -> str:
    return "+".join(map(str, terms))
