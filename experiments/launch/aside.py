"""Runs that a command makes for its own use. They go in a hidden results folder, where no report finds them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from samrpo.config import Config
from samrpo.experiments.launch.outcome import why_unfinished
from samrpo.experiments.launch.plan import Plan
from samrpo.experiments.launch.sweep import launch_wave, make_ready
from samrpo.rewards.pickled import INPUTS
from samrpo.runs.folder import RunFolder
from samrpo.tasks.task import JUDGE_CACHE


def moved_aside(config: Config, aside: Path) -> Config:
    """Return the config with its results in `aside`, and without W&B."""
    aside.mkdir(parents=True, exist_ok=True)
    for name in (INPUTS, JUDGE_CACHE):
        shared = Path(config.results_dir, name)
        if shared.exists():
            with suppress(FileExistsError):
                (aside / name).symlink_to(os.path.relpath(shared, aside))

    wandb = config.wandb.model_copy(update={"mode": "off"})
    return config.model_copy(update={"results_dir": str(aside), "wandb": wandb})


def finish(labels: Mapping[Plan, str]) -> None:
    """Launch those of these runs that are unfinished, and wait for them. Raise unless they all finish."""
    by_folder = {plan.folder: label for plan, label in labels.items()}
    pending = [_waited_for(plan) for plan in labels if not plan.folder.is_complete()]
    errors: dict[RunFolder, str] = {}
    early_exit = launch_wave(make_ready(pending), by_folder, errors)
    if early_exit is not None:
        raise KeyboardInterrupt
    unfinished = [plan.folder for plan in pending if not plan.folder.is_complete()]
    if unfinished:
        raise ChildProcessError(why_unfinished(unfinished[0], errors.get(unfinished[0])))


def _waited_for(plan: Plan) -> Plan:
    cluster = plan.config.cluster.model_copy(update={"wait": True})
    return replace(plan, config=plan.config.model_copy(update={"cluster": cluster}))
