"""Errors whose message is all that a user needs to see."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Bad input. The message names the cause and what to change, and is shown without a traceback."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice nearest to a mistyped name, or else lists all the choices."""
    choices = sorted(choices)
    nearest = difflib.get_close_matches(name, choices, n=1, cutoff=0.7)
    if nearest:
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(choices)}."
