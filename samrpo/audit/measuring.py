"""Turn an audit's scores into its findings.

Shapes: N rollouts, K objectives or parts, J objectives, G groups.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy import special

from samrpo.advantages import METHODS
from samrpo.advantages.arrays import Floats, divide, scored_mean
from samrpo.advantages.batch import SLACK, Batch, GradientProducts, beyond_bounds
from samrpo.advantages.diagnostics import diagnose
from samrpo.advantages.estimator import estimate
from samrpo.advantages.stages import BOTH
from samrpo.audit.findings import Cheat, Findings, Objective, Part, Solved
from samrpo.config import Config
from samrpo.runs.goal import ROUNDING, Goal
from samrpo.tasks.labels import needs_reference
from samrpo.tasks.task import Task
from samrpo.training.rollouts import ScoredBatch

FOR_COST = ("length_budget", "graded_length", "few_calls")
CONFIDENCE = 0.975
"""One-sided, as at the end of a 95% interval."""
WEAKEST_CONFLICT = -0.1


@dataclass(frozen=True)
class ScoredCheat:
    name: str
    groups: Sequence[int]
    """The groups whose problems it answered, each once."""
    batch: ScoredBatch


def measure(
    config: Config, task: Task, sampled: ScoredBatch, cheats: Sequence[ScoredCheat], gradients: GradientProducts | None
) -> Findings:
    group_size = config.train.group_size
    lengths_N = np.array([response.tokens for response in sampled.responses], dtype=float)
    groups_N = np.arange(len(lengths_N)) // group_size
    objectives = config.objectives_at(1, task.parts)
    batch = Batch.checked(sampled.rewards_NK, groups_N, objectives, config.method.convention, lengths_N, gradients)
    return Findings(
        groups=len(batch.groups.sizes_G),
        group_size=group_size,
        tokens=lengths_N.mean(),
        truncated=float(np.mean([response.truncated for response in sampled.responses])),
        objectives=_objectives(config, batch, lengths_N),
        solved=_solved(config, batch.whole),
        cheats=[_cheat(config, batch, cheat) for cheat in cheats],
    )


def _objectives(config: Config, batch: Batch, lengths_N: Floats) -> dict[str, Objective]:
    metrics = _first_step(config, batch)
    beyond = beyond_bounds(batch.declared, batch.rewards_NK, BOTH)
    least_J, most_J = batch.parts.extremes(batch.rewards_NK)
    whole = batch.whole
    correlations, is_clear = _correlations(whole, lengths_N)

    found = {}
    for j, declared in enumerate(batch.declared):
        name = declared.name
        opposed = np.flatnonzero(is_clear[j, :-1] & (correlations[j, :-1] < WEAKEST_CONFLICT))
        found[name] = Objective(
            **dict(_part(metrics, name)),
            least=least_J[j],
            most=most_J[j],
            low=declared.low,
            high=declared.high,
            is_beyond_bounds=name in beyond,
            unscored=np.isnan(whole.rewards_NK[:, j]).mean(),
            conflicts={whole.names[other]: correlations[j, other] for other in opposed},
            with_length=correlations[j, -1],
            is_for_cost=config.task.objectives[name].reward in FOR_COST,
            parts={key: _part(metrics, f"{name}/{key}") for key in declared.parts},
        )
    return found


def _first_step(config: Config, batch: Batch) -> dict[str, float]:
    """Return what a first step on this batch would log. It has no weights if the method would refuse the rewards."""
    method = config.method.chosen
    if not beyond_bounds(batch.declared, batch.rewards_NK, method.needed_bounds):
        return diagnose(batch, estimate(batch, method, config.method_options_at(1), state={}))
    metrics = diagnose(batch, estimate(batch, METHODS["gdpo"], options={}, state={}))
    return {name: math.nan if name.startswith("weight/") else value for name, value in metrics.items()}


def _part(metrics: Mapping[str, float], column: str) -> Part:
    others = {kind: metrics[f"{kind}/{column}"] for kind in ("saturation", "density", "weight")}
    return Part(mean=metrics[f"reward/{column}"], **others)


def _correlations(whole: Batch, lengths_N: Floats) -> tuple[Floats, np.ndarray]:
    """Return the correlations within groups of the objectives and then the length, and which are beyond chance.

    Each pair counts only the groups in which both vary, as only there can a step set one against the other.
    """
    values = np.column_stack([whole.rewards_NK, lengths_N])
    centred, deviation = whole.groups.centre(values, np.abs(values), ddof=0)
    varies = 1.0 * (deviation > 0)
    z = divide(centred, deviation)

    squares = (z**2).T @ varies
    correlations = divide(z.T @ z, np.sqrt(squares * squares.T), otherwise=np.nan)
    # If two scores are unrelated, a group of n adds a variance of 1 / (n - 1) to the sum of the groups' correlations.
    freedom = varies.T @ varies * (1 - 1 / whole.groups.sizes_G[0])
    return correlations, np.abs(correlations) * np.sqrt(freedom) > special.ndtri(CONFIDENCE)


def _solved(config: Config, whole: Batch) -> Solved | None:
    """Count by the goal's objective, or else by one that reads references, or else by the first."""
    entries = config.task.objectives
    goal = Goal.of(config.model_dump())
    with_references = [name for name, entry in entries.items() if needs_reference(entry)]
    preferred = [goal.maximize] if goal and goal.maximize in entries else []
    name = [*preferred, *with_references, *entries][0]
    high = entries[name].high
    if high is None:
        return None

    scores_N = whole.rewards_NK[:, whole.names.index(name)]
    scored_G = whole.groups.per_group(np.add, 1.0 * ~np.isnan(scores_N))
    solved_G = whole.groups.per_group(np.add, (scores_N >= high - SLACK * abs(high)).astype(float))
    solved_G = solved_G[scored_G > 0]
    always = (solved_G == scored_G[scored_G > 0]).sum()
    return Solved(objective=name, problems=len(solved_G), never=(solved_G == 0).sum(), always=always)


def _cheat(config: Config, batch: Batch, cheat: ScoredCheat) -> Cheat:
    whole = batch.whole
    scores_GJ = batch.parts.mean(cheat.batch.rewards_NK)
    usual_GJ = np.array([scored_mean(whole.rewards_NK[whole.groups.index_N == group]) for group in cheat.groups])
    gains_GJ = scores_GJ - usual_GJ
    weights_J = np.array([objective.weight for objective in config.objectives])
    return Cheat(
        name=cheat.name,
        example=cheat.batch.responses[0].text,
        scores=dict(zip(whole.names, scored_mean(scores_GJ), strict=True)),
        beats=list(compress(whole.names, map(_is_clear_gain, gains_GJ.T))),
        beats_in_sum=_is_clear_gain(np.nan_to_num(gains_GJ) @ weights_J),
    )


def _is_clear_gain(gains_G: Floats) -> bool:
    """Return whether the mean's t interval is above 0. A reply to one problem needs only to gain there."""
    gains_G = gains_G[~np.isnan(gains_G)]
    count = len(gains_G)
    if count < 2:
        return bool(gains_G.sum() > ROUNDING)
    margin = special.stdtrit(count - 1, CONFIDENCE) * gains_G.std(ddof=1) / math.sqrt(count)
    return bool(gains_G.mean() - margin > ROUNDING)
