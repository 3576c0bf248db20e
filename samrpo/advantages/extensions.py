"""Our additions, which are in neither paper: estimated bounds, a guard, a control for SA-MRPO, and schedules."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from samrpo.advantages.arrays import Floats, divide, scored_mean, zero_roundoff
from samrpo.advantages.batch import Batch, Objective
from samrpo.advantages.gd2po import snr_filter
from samrpo.advantages.memory import Memory
from samrpo.advantages.sa_mrpo import SA_MRPO
from samrpo.advantages.stages import Method, check_names, check_number
from samrpo.errors import UserError

DEFAULT_QUANTILE = 0.05
QUANTILE_SMOOTHING = 0.9


def fill_in_bounds(
    batch: Batch, memory: Memory, *, online_bounds: bool = False, quantile: float = DEFAULT_QUANTILE
) -> Batch:
    """Estimate the bounds that objectives do not declare, such as those of a reward model's scores.

    A low and a high quantile of each batch are smoothed over steps, and the bounds are the furthest out that those
    have been. Bounds that also moved inwards would follow the policy, and leave every objective half saturated.
    """
    check_number("quantile", quantile, below=0.5)
    if not online_bounds:
        return batch
    scored = [column_N[~np.isnan(column_N)] for column_N in batch.rewards_NK.T]
    quantiles_K2 = np.array([np.quantile(s, [quantile, 1 - quantile]) if len(s) else [np.nan] * 2 for s in scored])

    bounds = []
    sides = ("low", batch.low_K, np.fmin), ("high", batch.high_K, np.fmax)
    for (side, declared_K, furthest), quantile_K in zip(sides, quantiles_K2.T, strict=True):
        running_K = memory.average(f"bounds.{side}_quantile", quantile_K, QUANTILE_SMOOTHING)
        furthest_K = furthest(memory.recall(f"bounds.{side}"), running_K)
        estimate_K = memory.keep(f"bounds.{side}", np.where(np.isnan(declared_K), furthest_K, np.nan))
        bounds.append(np.where(np.isnan(declared_K), estimate_K, declared_K))
    low_K, high_K = bounds
    # Until a reward has varied, nothing is known of its range.
    has_span_K = zero_roundoff(high_K - low_K, np.abs(high_K)) > 0
    return replace(batch, low_K=low_K, high_K=np.where(has_span_K, high_K, np.nan))


DEFAULT_MARGIN = 0.05
DEFAULT_RATE = 0.25
DEFAULT_SMOOTHING = 0.8
STANDARD_ERRORS = 2
MAX_BOOST = 10.0
"""Limits the guard's boost, which would grow without end under a floor that is out of reach."""


def guard(
    batch: Batch,
    weights_K: Floats,
    memory: Memory,
    *,
    floors: Mapping[str, float | None] | None = None,
    floor_margin: float = DEFAULT_MARGIN,
    guard_rate: float = DEFAULT_RATE,
    guard_smoothing: float = DEFAULT_SMOOTHING,
) -> Floats:
    """Add weight to each objective whose smoothed reward is under its floor, until it recovers.

    The floor is the objective's best smoothed reward less `floor_margin` of its range, unless `floors` gives one.
    Each step under it adds `guard_rate` times the largest configured weight, and each other step takes that back.
    The boost is added, not multiplied, because saturation may have left the weight at 0.
    """
    check_floors("floors", floors, batch.objectives)
    check_number("floor_margin", floor_margin)
    check_number("guard_rate", guard_rate)
    check_number("guard_smoothing", guard_smoothing, below=1)

    smoothed_K = memory.average("guard.smoothed", scored_mean(batch.rewards_NK), guard_smoothing)
    # A lucky batch would otherwise leave a floor above anything that the policy has really reached.
    sure_K = smoothed_K - STANDARD_ERRORS * _standard_error(batch, memory, guard_smoothing)
    best_K = memory.keep("guard.best", np.fmax(memory.recall("guard.best"), sure_K))
    floor_K = np.where(batch.weights_K > 0, best_K - floor_margin * (batch.high_K - batch.low_K), np.nan)
    for name, floor in (floors or {}).items():
        floor_K[batch.names.index(name)] = np.nan if floor is None else floor

    change_K = np.where(smoothed_K < memory.keep("guard.floor", floor_K), guard_rate, -guard_rate)
    boost_K = memory.keep("guard.boost", (memory.recall("guard.boost", 0.0) + change_K).clip(0, MAX_BOOST))
    return weights_K + boost_K * float(batch.weights_K.max())


def check_floors(option: str, floors: Mapping[str, float | None] | None, objectives: Sequence[Objective]) -> None:
    check_names(option, floors, [objective.name for objective in objectives])
    for objective in objectives:
        if (floor := (floors or {}).get(objective.name)) is None:
            continue
        check_number(f"{option}.{objective.name}", floor, least=-math.inf)
        if objective.high is not None and floor > objective.high:
            raise UserError(f"{option}.{objective.name}={floor:g} is out of reach: high is {objective.high:g}.")


def _standard_error(batch: Batch, memory: Memory, decay: float) -> Floats:
    """Return the smoothed reward's standard error. Groups are the independent units, as their rollouts are alike."""
    scored_NK = (~np.isnan(batch.rewards_NK)).astype(np.float64)
    residuals_GK = batch.groups.per_group(np.add, np.nan_to_num(batch.rewards_NK - scored_mean(batch.rewards_NK)))
    groups_K = np.count_nonzero(batch.groups.per_group(np.add, scored_NK), axis=0)
    squares_K = divide(groups_K * (residuals_GK**2).sum(axis=0), groups_K - 1.0)
    variance_K = divide(squares_K, scored_NK.sum(axis=0) ** 2, otherwise=np.nan)
    # The variance of a weighted mean has the squares of its weights.
    total_K = memory.average("guard.variance", variance_K, decay**2) * memory.mass("guard.variance")
    return divide(np.sqrt(total_K), memory.mass("guard.smoothed"))


MATCHED = "matched"


def matched_weights(batch: Batch, saturation_K: Floats, memory: Memory) -> Floats:
    """Return fixed weights, equal to those that an SA-MRPO run used on average. The launcher puts them in the state."""
    weights_K = memory.recall(MATCHED)
    if np.isnan(weights_K).any():
        raise UserError(
            "gdpo_matched takes its weights from a finished run, which `samrpo run` arranges. "
            "Elsewhere, use gdpo and give each objective its mean weight."
        )
    return weights_K


def factor_at(schedule: Sequence[float] | None, step: int, steps: int) -> float:
    """Interpolate a schedule for gamma or a weight, whose factors are evenly spaced from the first step to the last."""
    return float(np.interp(step, np.linspace(1, max(steps, 2), len(schedule)), schedule)) if schedule else 1.0


SA_GD2PO = replace(SA_MRPO, filter=snr_filter)
SA_GUARDED = replace(SA_MRPO, guard=True)
GDPO_MATCHED = Method(weigh=matched_weights, twin="sa_mrpo")
