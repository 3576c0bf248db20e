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


@dataclass(frozen=True)
class GroupAdvantages:
    raw_N: Floats
    keep_N: Flags
    reversed_N: Flags
    """True where the sign is the opposite of GDPO's."""
    weights_K: Floats


def objectives_at(run: Run, step: int) -> list[Objective]:
    """Return the run's objectives, with their scheduled weights at `step`."""
    return [
        Objective(
            name, entry["weight"] * factor_at(entry.get("schedule"), step, run.steps), entry["low"], entry["high"]
        )
        for name, entry in run.config["task"]["objectives"].items()
    ]


def gammas_at(run: Run, step: int) -> dict[str, float]:
    """Return each objective's gamma at `step`."""
    method = run.config["method"]
    own, factor = method.get("gammas") or {}, factor_at(method.get("gamma_schedule"), step, run.steps)
    return {name: own.get(name, run.config["gamma"]) * factor for name in run.config["task"]["objectives"]}


def caveat_of(run: Run) -> str:
    """Explain why the stored advantage does not follow from the rewards shown beside it, or return "" if it does."""
    if run.method in METHODS and METHODS[run.method].critic:
        return "Used is the reward from which the critic made the advantages."
    if f"reward/{OVERLONG.name}" in run.metrics and OVERLONG.name not in run.config["task"]["objectives"]:
        return "Used also counts the run's penalty for overlong responses, and the other columns do not."
    return ""


def advantages_of(run: Run, step: int, group: pd.DataFrame) -> dict[str, GroupAdvantages]:
    """Return each method's advantages, under the run's convention, weights and options.

    SA-MRPO is left out if a reward has no bounds, or lies outside them.
    """
    objectives, method = objectives_at(run, step), run.config["method"]
    rewards_NK = group[[f"reward/{objective.name}" for objective in objectives]].to_numpy(dtype=float)
    arguments = {name: (name, objectives) for name in METHODS_SHOWN if name != "sa_mrpo"}
    if reweighted := _sa_mrpo_objectives(run, step, objectives):
        arguments["sa_mrpo"] = ("gdpo", reweighted)
    options = {name: method[name] for name in ("convention", "tau", "drop", "reweight")}
    results = {
        name: compute_advantages(rewards_NK, [0] * len(group), weighted, stages, lengths=group["tokens"], **options)
        for name, (stages, weighted) in arguments.items()
    }
    signs_N = np.sign(results["gdpo"].raw)
    return {
        name: GroupAdvantages(r.raw, r.keep, np.sign(r.raw) * signs_N < 0, r.weights) for name, r in results.items()
    }


def _sa_mrpo_objectives(run: Run, step: int, objectives: list[Objective]) -> list[Objective] | None:
    """Return the objectives with SA-MRPO's weights at `step`. GDPO with these weights is SA-MRPO."""
    saturation_K = run.metrics.loc[[step]].reindex(columns=[f"saturation/{o.name}" for o in objectives]).to_numpy()[0]
    declared_K = np.array([o.low is not None and o.high is not None for o in objectives])
    if not (declared_K.all() or run.record["method_options"].get("online_bounds")):
        return None
    # Rewards may exceed an estimated bound, but not a declared one.
    if (np.abs(saturation_K[declared_K] - 0.5) > 0.5 + 1e-6).any():
        return None
    # A batch of one rollout, scored from 0 to 1, has its own rewards as its saturation.
    unit = [replace(objective, low=0.0, high=1.0) for objective in objectives]
    weights_K = compute_advantages([saturation_K.clip(0, 1)], [0], unit, "sa_mrpo", gammas=gammas_at(run, step)).weights
    return [replace(o, weight=weight) for o, weight in zip(objectives, weights_K.tolist(), strict=True)]
