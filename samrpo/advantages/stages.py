"""What a stage returned, checked: a slip in a user's would otherwise train on zeros, or fail far from its cause.

A stage's options are its keyword-only arguments.
"""

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from samrpo.advantages.arrays import Flags, Floats
from samrpo.advantages.batch import Batch
from samrpo.errors import UserError, suggest


def options_for(stage: Callable[..., Any], given: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The options that one stage takes, each as given or else at its default."""
    defaults = _cached_defaults(stage) if inspect.isfunction(stage) else _defaults(stage)  # An object may not hash.
    return {name: (given or {}).get(name, default) for name, default in defaults.items()}


def _defaults(stage: Callable[..., Any]) -> dict[str, Any]:
    taken = [p for p in inspect.signature(stage).parameters.values() if p.kind is p.KEYWORD_ONLY]
    if bare := [parameter.name for parameter in taken if parameter.default is parameter.empty]:
        raise UserError(f"A stage's option {bare[0]} needs a default.")
    return {parameter.name: parameter.default for parameter in taken}


_cached_defaults = functools.cache(_defaults)


def check_number(name: str, value: Any, least: float = 0.0, below: float = math.inf) -> None:
    if not (isinstance(value, numbers.Real) and math.isfinite(value) and least <= float(value) < below):
        limits = {f"{least:g} or more": least, f"under {below:g}": below}
        wanted = " and ".join(["a finite number", *(text for text, limit in limits.items() if math.isfinite(limit))])
        raise UserError(f"{name} must be {wanted}, not {value!r}.")


def check_names(option: str, by_name: Any, names: Sequence[str]) -> None:
    """For an option that holds a value for some of the objectives."""
    if not isinstance(by_name, Mapping | None):
        raise UserError(f"{option} must map objectives' names to numbers, not be {by_name!r}.")
    for name in (by_name or {}).keys() - set(names):
        raise UserError(f"{option} has {name!r}, but no objective has that name. {suggest(str(name), names)}")


def as_weights(batch: Batch, returned: Any) -> Floats:
    return _finite(returned, batch.weights_K.shape, "weigh", "a finite weight for each objective")


def as_terms(batch: Batch, returned: Any) -> Floats:
    wanted = "a finite term for each rollout and objective, even where a reward is missing"
    return _finite(returned, batch.rewards_NK.shape, "normalise", wanted)


def as_verdict(batch: Batch, returned: Any) -> tuple[Flags, Floats]:
    keep_N, factor_N = _finite(returned, (2, len(batch.rewards_NK)), "filter", "N flags, and N finite factors")
    return keep_N.astype(bool), factor_N


def _finite(returned: Any, shape: tuple[int, ...], stage: str, wanted: str) -> Floats:
    try:
        values = np.array(returned, dtype=np.float64)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.shape != shape or not np.isfinite(values).all():
        raise UserError(f"The method's {stage} must return {wanted}, not {' '.join(repr(returned).split()):.200}.")
    return values
