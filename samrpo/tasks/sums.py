"""The embedded task: add up three to five digits. `long_sums` has five to seven, mostly beyond the warm start.

Writing out the running totals helps accuracy and costs tokens:
`7+5+9` may be answered by `<think>7+5=12+9=21</think>`, a newline and `<answer>21</answer>`.
"""

import itertools
import random
import zlib
from collections.abc import Sequence

from samrpo.records import Problem

TERMS = (3, 4, 5)
MORE_TERMS = (5, 6, 7)
MISFORMATTED_FRACTION = 0.15


def problems(count: int, held_out: bool, lengths: Sequence[int] = TERMS) -> list[Problem]:
    """Return distinct problems. A hash of the prompt decides its split, so training and held-out never overlap."""
    rng = random.Random(int(held_out))
    found: dict[str, Problem] = {}
    while len(found) < count:
        terms = _draw_terms(rng, held_out, lengths)
        prompt = _prompt(terms)
        found[prompt] = Problem(prompt, str(sum(terms)), origin=f"sum {prompt}")
    return list(found.values())


def worked_example(rng: random.Random, share_with_steps: float) -> tuple[str, str]:
    """Return a training prompt and a correct response, for the warm start. Some responses lack the newline."""
    terms = _draw_terms(rng, held_out=False, lengths=TERMS)
    totals = list(itertools.accumulate(terms))
    additions = (f"+{term}={total}" for term, total in zip(terms[1:], totals[1:], strict=True))
    steps = f"{terms[0]}{''.join(additions)}" if rng.random() < share_with_steps else ""
    gap = "" if rng.random() < MISFORMATTED_FRACTION else "\n"
    return _prompt(terms), f"<think>{steps}</think>{gap}<answer>{totals[-1]}</answer>"


def _draw_terms(rng: random.Random, held_out: bool, lengths: Sequence[int]) -> list[int]:
    count = rng.choice(lengths)
    while True:
        terms = [rng.randint(1, 9) for _ in range(count)]
        is_held_out = zlib.crc32(_prompt(terms).encode()) % 5 == 0
        if is_held_out == held_out:
            return terms


def _prompt(terms: list[int]) -> str:
    return "+".join(map(str, terms))
