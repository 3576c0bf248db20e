"""One-step word problems, easy enough for a 135M-parameter model to improve on in minutes."""

import itertools
import random

from samrpo.records import Problem

NAMES = ("Ana", "Ben", "Chen", "Dara", "Eli", "Femi", "Gus", "Hana")
THINGS = ("apples", "books", "coins", "pens", "shells", "stamps")
STORIES = (
    ("{name} has {a} {things} and gets {b} more. How many {things} does {name} have now?", +1),
    ("{name} has {a} {things} and gives away {b}. How many {things} are left?", -1),
    ("A box holds {a} {things}. {name} puts in {b} more. How many {things} are in the box?", +1),
    ("A box holds {a} {things}. {name} takes out {b}. How many {things} are in the box?", -1),
)


def problems(count: int, held_out: bool) -> list[Problem]:
    """Return distinct problems. Held-out ones use pairs of numbers that training never sees."""
    pairs = [(a, b) for a in range(3, 21) for b in range(2, min(a, 10))]
    random.Random(0).shuffle(pairs)
    quarter = len(pairs) // 4
    pairs = pairs[:quarter] if held_out else pairs[quarter:]

    combinations = list(itertools.product(pairs, STORIES, NAMES, THINGS))
    chosen = random.Random(1).sample(combinations, count)
    result = []
    for row, ((a, b), (story, sign), name, things) in enumerate(chosen, start=1):
        prompt = story.format(name=name, things=things, a=a, b=b)
        result.append(Problem(prompt, str(a + sign * b), origin=f"word problem {row}"))
    return result
