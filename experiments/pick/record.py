"""The content of pick.json. It has all that `samrpo publish` needs, so the runs may be gone by then."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from samrpo.analysis.blends import Blend
from samrpo.analysis.export import shareable
from samrpo.analysis.halves import Half
from samrpo.analysis.paths import without_folders
from samrpo.analysis.tables.table import interval
from samrpo.experiments.launch.identity import NO_EFFECT
from samrpo.experiments.pick.evaluator import Evaluator
from samrpo.experiments.pick.stored_models import StoredModel
from samrpo.experiments.settings.overrides import values_set_by
from samrpo.runs.checkpoints import why_best
from samrpo.runs.goal import Goal
from samrpo.secrets import MASK, masked, masked_record

PICK_FORMAT = 1


def record_of(
    goal: Goal, evaluator: Evaluator, best: Blend, halves: tuple[Half, Half], overrides: Sequence[str]
) -> dict[str, Any]:
    choosing, reporting = halves
    scores = {}
    for name, (estimate, measure) in reporting.estimates(evaluator.evaluations[best]).items():
        low, high = interval(estimate, measure) if estimate.has_interval else (estimate.mean, estimate.mean)
        scores[name] = {"mean": estimate.mean, "low": low, "high": high}

    tried = []
    for blend, evaluation in evaluator.evaluations.items():
        means = {name: estimate.mean for name, (estimate, _) in choosing.estimates(evaluation).items()}
        tried.append({"shares": blend, "means": means})

    runs = dict.fromkeys(model.run for model in evaluator.models)
    return {
        "format": PICK_FORMAT,
        "goal": asdict(goal),
        "overrides": [_shareable(word) for word in overrides if _has_effect(word)],
        "models": [_described(model) for model in evaluator.models],
        "shares": best,
        "scores": scores,
        "notes": _notes(goal, evaluator.shares_of(best), scores),
        "tried": tried,
        "problems": {"choosing": choosing.problems, "reporting": reporting.problems},
        "runs": [shareable(masked_record(run.record())) for run in runs],
    }


def score_text(mean: float, low: float, high: float) -> str:
    """Return one of a record's `scores` as text, with its interval if it has one."""
    return f"{mean:z.3f} [{low:z.3f}, {high:z.3f}]" if low < high else f"{mean:z.3f}"


def _described(model: StoredModel) -> dict[str, Any]:
    return {"letter": model.letter, "run": model.run.record()["id"], "step": model.step}


def _has_effect(override: str) -> bool:
    """Return False for an override that says only where the evaluations run."""
    sections = {key.partition(".")[0] for key in values_set_by([override])}
    return any(section != "backend" and NO_EFFECT.get(section) is not True for section in sections)


def _shareable(override: str) -> str:
    """Return an override without its secrets, servers and folders."""
    key, equals, value = override.partition("=")
    shown = MASK if "://" in value else without_folders(masked({key: value})[key])
    return f"{key}{equals}{shown}"


def _notes(goal: Goal, shares: Mapping[StoredModel, float], scores: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Return what a reader of the picked model's scores must know."""
    means = {name: scores[name]["mean"] if name in scores else math.nan for name in goal.floors}
    notes = [
        f"On the problems that did not choose, {name} is {means[name]:.3f}: under its floor of {goal.floors[name]:g}."
        for name in goal.missed(means)
    ]
    chosen_on = {why_best(model.folder)["benchmark"] for model in shares if why_best(model.folder)}
    notes += [f"All of {name} chose a checkpoint in it, so it is not fully held out." for name in sorted(chosen_on)]
    return notes
