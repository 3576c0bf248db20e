"""Recomputes the advantages that each method would have given a stored group, before batch whitening.

A run stores a few whole groups of a step. That is enough for everything computed within a group, but not for batch
whitening or SA-MRPO's saturation. So saturation is read from the step's metrics: it is the value that the run's own
method used, with any smoothing, pooling and estimated bounds. The correlation that scales an objective's parts is not
logged, so the stored groups stand in for the batch, and the page says so.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from samrpo.advantages import METHODS, Method, Objective, compute_advantages
from samrpo.advantages.arrays import Flags, Floats
from samrpo.advantages.baselines import OVERLONG
from samrpo.advantages.batch import Batch
from samrpo.advantages.extensions import factor_at
from samrpo.advantages.memory import Memory
from samrpo.advantages.sa_mrpo import saturation_weights
from samrpo.analysis.run import Run

METHODS_SHOWN = ("grpo", "gdpo", "sa_mrpo", "gd2po_hard", "gd2po_snr")
ROUNDING = 1e-6


@dataclass(frozen=True)
class GroupAdvantages:
    raw_N: Floats
    keep_N: Flags
    reversed_N: Flags
    """True where the sign is the opposite of GDPO's."""
    weights: Mapping[str, float]
    """By the name of an objective or, where it has parts, by `NAME/KEY`."""

    def of_rows(self, rows: Flags) -> "GroupAdvantages":
        return replace(self, raw_N=self.raw_N[rows], keep_N=self.keep_N[rows], reversed_N=self.reversed_N[rows])


def objectives_at(run: Run, step: int, stored: Collection[str] = ()) -> list[Objective]:
    """Return the run's objectives, with their weights at `step`, and with the parts whose columns are `stored`."""
    objectives = []
    for name, entry in run.config["task"]["objectives"].items():
        weight = entry["weight"] * factor_at(entry.get("schedule"), step, run.steps)
        keys = [key for key in run.parts.get(f"reward/{name}", ()) if f"reward/{name}/{key}" in stored]
        strict = entry["reward"] != "rubric"
        objectives.append(Objective(name, weight, entry["low"], entry["high"], strict, keys))
    return objectives


def gammas_at(run: Run, step: int) -> dict[str, float]:
    """Return each objective's gamma at `step`."""
    method = run.config["method"]
    own = method.get("gammas") or {}
    factor = factor_at(method.get("gamma_schedule"), step, run.steps)
    return {name: own.get(name, run.config["gamma"]) * factor for name in run.config["task"]["objectives"]}


def caveat_of(run: Run) -> str:
    """Explain why the stored advantage does not follow from the rewards shown beside it, or return "" if it does."""
    if run.method in METHODS and METHODS[run.method].critic:
        return "The last column is the reward from which the critic made the advantages."
    if f"reward/{OVERLONG.name}" in run.metrics and OVERLONG.name not in run.config["task"]["objectives"]:
        return "The last column also counts the run's penalty for overlong responses, and the other columns do not."
    return ""


def advantages_of(run: Run, step: int, groups: pd.DataFrame) -> dict[str, GroupAdvantages]:
    """Return each method's advantages for a step's stored groups, under the run's convention, weights and options.

    SA-MRPO is left out if a reward has no bounds, or lies outside them.
    """
    objectives = objectives_at(run, step, groups.columns)
    names = [name for objective in objectives for name in objective.columns]
    rewards_NK = groups[[f"reward/{name}" for name in names]].to_numpy(dtype=float)
    options = {name: run.config["method"][name] for name in ("convention", "tau", "drop", "reweight")}

    methods = {name: METHODS[name] for name in METHODS_SHOWN if name != "sa_mrpo"}
    logged = run.metrics.loc[[step]].reindex(columns=[f"saturation/{name}" for name in names]).iloc[0]
    if _has_saturation(run, objectives, logged):
        methods["sa_mrpo"] = _sa_mrpo_at(logged.to_numpy(), gammas_at(run, step))
    results = {
        name: compute_advantages(rewards_NK, groups["group"], objectives, method, lengths=groups["tokens"], **options)
        for name, method in methods.items()
    }

    gdpo_signs_N = np.sign(results["gdpo"].raw)
    advantages = {}
    for name, result in results.items():
        reversed_N = np.sign(result.raw) * gdpo_signs_N < 0
        weights = dict(zip(names, result.weights.tolist(), strict=True))
        advantages[name] = GroupAdvantages(result.raw, result.keep, reversed_N, weights)
    return advantages


def _has_saturation(run: Run, objectives: Sequence[Objective], logged: "pd.Series[float]") -> bool:
    """Return whether every objective has bounds, and keeps within those that it declares."""
    for objective in objectives:
        if objective.low is None or objective.high is None:
            if not run.record["method_options"].get("online_bounds"):
                return False
        elif objective.strict:
            own = logged[[f"saturation/{name}" for name in objective.columns]]
            if own.min() < -ROUNDING or own.max() > 1 + ROUNDING:
                return False
    return True


def _sa_mrpo_at(logged_K: Floats, gammas: Mapping[str, float]) -> Method:
    """Return SA-MRPO with a logged saturation in place of its batch's."""

    def weigh(batch: Batch, saturation_K: Floats, memory: Memory) -> Floats:
        return saturation_weights(batch, logged_K, memory, gammas=gammas)

    return Method(weigh=weigh)
