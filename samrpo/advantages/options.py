"""A stage's options are its keyword-only arguments."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from samrpo.errors import UserError, suggest


def options_for(stage: Callable[..., Any], given: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The options that one stage takes, each as given or else at its default."""
    defaults = getattr(stage, "__kwdefaults__", None) or {}
    return {name: (given or {}).get(name, default) for name, default in defaults.items()}


def check_number(name: str, value: Any, least: float = 0.0, below: float = math.inf) -> None:
    if not (isinstance(value, numbers.Real) and math.isfinite(value) and least <= float(value) < below):
        limits = [f"{least:g} or more"] * math.isfinite(least) + [f"under {below:g}"] * math.isfinite(below)
        raise UserError(f"{name} must be {' and '.join(['a finite number', *limits])}, not {value!r}.")


def check_names(option: str, by_name: Any, names: Sequence[str]) -> None:
    """For an option that holds a value for some of the objectives."""
    if not isinstance(by_name, Mapping | None):
        raise UserError(f"{option} must map objectives' names to numbers, not be {by_name!r}.")
    for name in (by_name or {}).keys() - set(names):
        raise UserError(f"{option} has {name!r}, but no objective has that name. {suggest(str(name), names)}")
