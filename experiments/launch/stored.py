"""Plan runs from finished ones, for `samrpo eval`, `extend` and `replay`."""

import logging
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.launch.finding import newness
from samrpo.experiments.launch.plan import Plan, check_packages, plan_run
from samrpo.experiments.launch.reuse import training_differences
from samrpo.experiments.settings.paths import PATH_KEYS
from samrpo.runs.damage import find_damage
from samrpo.runs.folder import RunFolder
from samrpo.secrets import map_texts

MEANINGS = {"content.train": "the training data", "model.sha256": "the starting model"}


def stored_settings(run: RunFolder) -> dict[str, Any]:
    """Return a run's config, to compose others from. If its folder has moved, update the paths that moved too."""
    run.refuse_trls()
    settings = run.record()["config"]
    parent = run.path.absolute().parent
    old_results = Path(settings["results_dir"])
    results = parent.parent if parent.name == "runs" else parent

    def relocated(key: str, text: str) -> str:
        """Return the path at the same place relative to the results folder, or `text` if it has not moved."""
        old = Path(text)
        if key not in PATH_KEYS or not old.is_absolute():
            return text
        moved = os.path.normpath(results / os.path.relpath(old, old_results))
        prefer_moved = old.is_relative_to(old_results) or not os.path.lexists(old)
        return moved if prefer_moved and os.path.lexists(moved) else text

    here: dict[str, Any] = map_texts(settings, relocated) | {"results_dir": str(results)}
    if here.get("code_dir") and not os.path.lexists(here["code_dir"]):
        here["code_dir"] = None  # A run from Python has its functions in the results folder.
    return here


def require_finished(run: RunFolder, with_model: bool = True) -> None:
    """Raise unless the run is complete and whole and, if asked, has a final model."""
    run.refuse_trls()
    damage = find_damage(run)
    if damage:
        raise UserError(damage[0])
    status = run.status()
    if status != "complete":
        advice = "Wait for it" if status in ("queued", "running") else "Repeat its launch to finish it"
        raise UserError(f"{run.path.name} is {status}. {advice} first.")
    if not with_model:
        return
    if not run.record()["config"]["train"]["steps"]:
        raise UserError(f"{run.path.name} is an evaluation, so it has no model of its own.")
    _, newest = run.resume_point()
    if newest != run.checkpoints.final:
        raise UserError(f"{run.path.name} has lost {run.checkpoints.final}.")


def require_finished_or_planned(runs: Iterable[RunFolder], plans: Iterable[Plan]) -> None:
    """Raise for an unfinished run, unless this very command started it earlier and now resumes it."""
    planned = {plan.folder.path.resolve() for plan in plans}
    for run in runs:
        if not run.is_complete() and run.path.resolve() not in planned:
            require_finished(run)


def plan_from(pairs: Sequence[tuple[RunFolder, Config]], may_differ: Collection[str] = ()) -> list[Plan]:
    """Plan each config as a run that starts from its finished run. Their training may differ only in `may_differ`."""
    logging.getLogger("samrpo").addHandler(logging.NullHandler())  # Each run repeats planning's warnings.
    check_packages([config for _, config in pairs])
    plans: dict[RunFolder, Plan] = {}
    for run, config in pairs:
        require_finished(run)
        plan = replace(plan_run(config), source=run)
        changed = [key for key in training_differences(run.record(), plan.identity) if key not in may_differ]
        if changed:
            described = ", ".join(describe_key(key) for key in changed)
            raise UserError(f"{run.path.name} was trained otherwise: it differs in {described}.")

        # A run and its retrained successor give the same plan. The newer of the two is its source.
        rival = plans[plan.folder].source if plan.folder in plans else None
        if not rival or newness(rival.record()) < newness(run.record()):
            plans[plan.folder] = plan
    return list(plans.values())


def describe_key(key: str) -> str:
    """Return what a dotted key of an identity stands for."""
    match key.split("."):
        case ["toolkit", "fingerprint"]:
            return "the code of its tools or environment"
        case ["toolkit", tool, option]:
            return f"the {option} setting of the tool {tool}"
        case [*_, name, "fingerprint"]:
            return f"the code of {name}"
        case [_, name, "inputs", *_]:
            return f"the files or variables that {name} reads"
    return MEANINGS.get(key, key)
