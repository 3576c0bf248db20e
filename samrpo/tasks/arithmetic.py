"""The embedded agent's task: add three numbers of one digit each, or of two.

The warm start can often add single digits unaided. For the rest it needs the calculator, which it seldom calls.
"""

import random
from dataclasses import replace

from samrpo.records import Chat, Message, Problem
from samrpo.tasks import sums

TERMS = 3
EASY_FRACTION = 1 / 3
CALL_FRACTIONS = {0: 0.75, 1: 0.18, 2: 0.07}
"""The fraction of the warm start's episodes with each number of calls, however easy the problem."""


def problems(count: int, held_out: bool) -> list[Problem]:
    return sums.distinct_problems(count, held_out, _draw_terms)


def worked_episode(rng: random.Random) -> Chat:
    """Return a training problem and an episode that solves it, for the warm start."""
    problem = sums.as_problem(_draw_terms(rng, held_out=False))
    (calls,) = rng.choices(list(CALL_FRACTIONS), list(CALL_FRACTIONS.values()))
    return _episode(rng, problem, calls)


def copying_drill(rng: random.Random) -> Chat:
    """Return an episode whose result is another problem's, so that the answer can only be read from it."""
    problem = sums.as_problem(_draw_terms(rng, held_out=False))
    other = sums.as_problem(_draw_terms(rng, held_out=False))
    return _episode(rng, replace(problem, reference=other.reference), calls=rng.choice((1, 2)))


def _episode(rng: random.Random, problem: Problem, calls: int) -> Chat:
    """Return an episode that makes the same call so many times, and then answers."""
    function = {"name": "calculator", "arguments": {"expression": problem.prompt}}
    call: Message = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": function}]}
    result: Message = {"role": "tool", "name": "calculator", "content": problem.reference}

    chat = list(problem.chat)
    for _ in range(calls):
        chat += [call, result]
    return [*chat, sums.worked_reply(rng, problem, steps="")]


def _draw_terms(rng: random.Random, held_out: bool) -> list[int]:
    digits = 1 if rng.random() < EASY_FRACTION else 2
    return sums.draw_in_split(rng, held_out, TERMS, digits)
