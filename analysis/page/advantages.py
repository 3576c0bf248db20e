"""Recomputes the advantages that each method would have given a stored group, before batch whitening.

A run stores a few whole groups of a step. That is enough for everything computed within a group, but not for batch
whitening or SA-MRPO's saturation. So saturation is read from the step's metrics: it is the value that the run's own
method used, with any smoothing and estimated bounds.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from samrpo.advantages import METHODS, Objective, compute_advantages
from samrpo.advantages.arrays import Flags, Floats
from samrpo.advantages.baselines import OVERLONG
from samrpo.advantages.extensions import factor_at
from samrpo.analysis.run import Run

METHODS_SHOWN = ("grpo", "gdpo", "sa_mrpo", "gd2po_hard", "gd2po_snr")
ROUNDING = 1e-6


@dataclass(frozen=True)
class GroupAdvantages:
    raw_N: Floats
    keep_N: Flags
    reversed_N: Flags
    """True where the sign is the opposite of GDPO's."""
    weights_K: Floats


def objectives_at(run: Run, step: int) -> list[Objective]:
    """Return the run's objectives, with their scheduled weights at `step`."""
    objectives = []
    for name, entry in run.config["task"]["objectives"].items():
        weight = entry["weight"] * factor_at(entry.get("schedule"), step, run.steps)
        objectives.append(Objective(name, weight, entry["low"], entry["high"]))
    return objectives


def gammas_at(run: Run, step: int) -> dict[str, float]:
    """Return each objective's gamma at `step`."""
    method = run.config["method"]
    own = method.get("gammas") or {}
    factor = factor_at(method.get("gamma_schedule"), step, run.steps)
    return {name: own.get(name, run.config["gamma"]) * factor for name in run.config["task"]["objectives"]}


def caveat_of(run: Run) -> str:
    """Explain why the stored advantage does not follow from the rewards shown beside it, or return "" if it does.

    "Used" is the heading of the page's column of stored advantages.
    """
    if run.method in METHODS and METHODS[run.method].critic:
        return "Used is the reward from which the critic made the advantages."
    if f"reward/{OVERLONG.name}" in run.metrics and OVERLONG.name not in run.config["task"]["objectives"]:
        return "Used also counts the run's penalty for overlong responses, and the other columns do not."
    return ""


def advantages_of(run: Run, step: int, group: pd.DataFrame) -> dict[str, GroupAdvantages]:
    """Return each method's advantages, under the run's convention, weights and options.

    SA-MRPO is left out if a reward has no bounds, or lies outside them.
    """
    objectives = objectives_at(run, step)
    rewards_NK = group[[f"reward/{objective.name}" for objective in objectives]].to_numpy(dtype=float)
    groups_N = [0] * len(group)
    options = {name: run.config["method"][name] for name in ("convention", "tau", "drop", "reweight")}

    results = {
        method: compute_advantages(rewards_NK, groups_N, objectives, method, lengths=group["tokens"], **options)
        for method in METHODS_SHOWN
        if method != "sa_mrpo"
    }
    # SA-MRPO is GDPO with other weights, which depend on the whole batch.
    reweighted = _sa_mrpo_objectives(run, step, objectives)
    if reweighted:
        results["sa_mrpo"] = compute_advantages(
            rewards_NK, groups_N, reweighted, "gdpo", lengths=group["tokens"], **options
        )

    gdpo_signs_N = np.sign(results["gdpo"].raw)
    advantages = {}
    for method, result in results.items():
        reversed_N = np.sign(result.raw) * gdpo_signs_N < 0
        advantages[method] = GroupAdvantages(result.raw, result.keep, reversed_N, result.weights)
    return advantages


def _sa_mrpo_objectives(run: Run, step: int, objectives: list[Objective]) -> list[Objective] | None:
    """Return the objectives with SA-MRPO's weights at `step`, or None if it does not apply."""
    columns = [f"saturation/{objective.name}" for objective in objectives]
    saturation_K = run.metrics.loc[[step]].reindex(columns=columns).to_numpy()[0]
    declared_K = np.array([objective.low is not None and objective.high is not None for objective in objectives])
    if not (declared_K.all() or run.record["method_options"].get("online_bounds")):
        return None
    # Rewards may exceed an estimated bound, but not a declared one.
    outside_K = (saturation_K < -ROUNDING) | (saturation_K > 1 + ROUNDING)
    if outside_K[declared_K].any():
        return None

    # Ask the estimator for the weights: a batch of one rollout, scored from 0 to 1, has its rewards as its saturation.
    unit = [replace(objective, low=0.0, high=1.0) for objective in objectives]
    rewards_NK = [saturation_K.clip(0, 1)]
    weights_K = compute_advantages(rewards_NK, [0], unit, "sa_mrpo", gammas=gammas_at(run, step)).weights
    return [replace(objective, weight=weight) for objective, weight in zip(objectives, weights_K.tolist(), strict=True)]
