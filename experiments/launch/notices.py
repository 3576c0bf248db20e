"""Warnings about the stored runs that a launch finds: outdated, lacking a kept model, or with a moved server."""

import sys
from collections.abc import Iterable

from samrpo.config import Config
from samrpo.experiments.launch.finding import Identity, differing_keys, namesakes
from samrpo.runs.checkpoints import why_best
from samrpo.runs.folder import RunFolder
from samrpo.runs.goal import Goal
from samrpo.training.best import NONE_MET, goal_of_best
from samrpo.versions import corrected_since


def say_which_predate_corrections(runs: Iterable[RunFolder]) -> None:
    """Name each of these stored runs that was made before a correction."""
    corrections = {run: corrected_since(run.record()) for run in runs}
    older = {run: parts for run, parts in corrections.items() if parts}
    for run, parts in older.items():
        print(f"warning: {run.path.name} predates a correction to {', '.join(parts)}.", file=sys.stderr)
    if older:
        print(
            "CHANGELOG.md lists the corrections. Those runs are used as they are, and unfinished ones resume. "
            "To train them again and keep their folders, launch with --retrain (retrain=True in Python).",
            file=sys.stderr,
        )


def say_if_models_were_not_kept(finished: RunFolder, config: Config) -> None:
    """Name the models that a launch asks to keep, and that a finished run no longer has."""
    checkpoints = finished.checkpoints
    lacking = [f"step {step}" for step in config.train.keep_steps if not checkpoints.kept_at(step).exists()]
    goal = Goal.of_best_checkpoint(config.model_dump())
    if NONE_MET % goal in finished.record().get("warnings", []):  # Training it again would not help.
        print(f"warning: {finished.path.name}: {NONE_MET % goal}", file=sys.stderr)
    elif goal and goal_of_best(why_best(checkpoints.best)) != goal:
        lacking.append(str(goal))
    if lacking:
        print(
            f"warning: {finished.path.name} has finished without keeping its model of {', '.join(lacking)}. "
            "For that, train it again in another results_dir.",
            file=sys.stderr,
        )


def say_if_server_moved(new: RunFolder, identity: Identity) -> None:
    """Name any unfinished run that differs from a new one only in its rewards' servers."""
    for run, record in namesakes(new):
        keys = differing_keys(record, identity)
        if record["status"] != "complete" and keys and all(key.endswith(".options.url") for key in keys):
            print(
                f"warning: {run.path.name} is unfinished, and differs from a new run only in task.{keys[0]}. "
                "If that is the same server at a new address, set its option moved_from to the old one to resume.",
                file=sys.stderr,
            )
