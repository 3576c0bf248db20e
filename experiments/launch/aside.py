"""Runs that a command makes for its own use. They go in a hidden results folder, where no report finds them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from samrpo.config import Config
from samrpo.experiments.launch.outcome import why_unfinished
from samrpo.experiments.launch.plan import Plan
from samrpo.experiments.launch.sweep import launch_wave, make_ready
from samrpo.rewards.pickled import INPUTS
from samrpo.runs.folder import RunFolder
from samrpo.tasks.task import JUDGE_CACHE


def moved_aside(config: Config, aside: Path) -> Config:
    """Return the config with its results in `aside`, without W&B, and with a launch that waits for it."""
    aside.mkdir(parents=True, exist_ok=True)
    for name in (INPUTS, JUDGE_CACHE):
        shared = Path(config.results_dir, name)
        if shared.exists():
            with suppress(FileExistsError):
                (aside / name).symlink_to(os.path.relpath(shared, aside))

    wandb = config.wandb.model_copy(update={"mode": "off"})
    cluster = config.cluster.model_copy(update={"wait": True})
    return config.model_copy(update={"results_dir": str(aside), "wandb": wandb, "cluster": cluster})


def finish(labels: Mapping[Plan, str]) -> None:
    """Launch those of these runs that are unfinished, and wait for them. Raise unless they all finish."""
    pending = [plan for plan in labels if not plan.folder.is_complete()]
    errors: dict[RunFolder, str] = {}
    early_exit = launch_wave(make_ready(pending), {plan.folder: labels[plan] for plan in pending}, errors)
    if early_exit is not None:
        raise KeyboardInterrupt
    unfinished = [plan.folder for plan in pending if not plan.folder.is_complete()]
    if unfinished:
        raise ChildProcessError(why_unfinished(unfinished[0], errors.get(unfinished[0])))
