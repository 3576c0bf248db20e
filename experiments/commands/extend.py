"""`samrpo extend`: train on from where finished runs ended, as new and longer runs."""

import sys
from argparse import Namespace

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.commands.common import find_named, split_words
from samrpo.experiments.launch.plan import plan_run
from samrpo.experiments.launch.stored import plan_from, require_finished
from samrpo.experiments.launch.sweep import launch_plans
from samrpo.experiments.settings.compose import compose_sweep, stored_settings
from samrpo.runs.checkpoints import has_optimizer
from samrpo.runs.folder import RunFolder


def main(arguments: Namespace) -> int:
    targets, overrides = split_words(arguments.words)
    if not targets:
        raise UserError("Name the runs and their new length, as in: samrpo extend RUN train.steps=200")
    runs = list(dict.fromkeys(run for target in targets for run in find_named(target, arguments.results)))
    for run in runs:
        require_finished(run)
    longer = [(run, _longer(run, overrides)) for run in runs]
    plans = plan_from(longer, may_differ=("train.steps", "train.extended"))
    for run, config in longer:
        earlier = run.record()["config"]["train"].get("extended", [])
        if changes := config.train.extended[len(earlier) :]:
            print(
                f"warning: {run.path.name} will not equal a run of that length: {'; '.join(changes)}.", file=sys.stderr
            )
    return launch_plans(plans)


def _longer(run: RunFolder, overrides: list[str]) -> Config:
    """Return the longer run's config. Its `train.extended` says how it differs from a run that was always that long."""
    (config,) = compose_sweep(overrides, base=stored_settings(run))
    config, done = plan_run(config).config, run.record()["config"]["train"]["steps"]
    if config.train.steps <= done:
        raise UserError(f"{run.path.name} has {done} steps already. Give a higher train.steps, which is the new total.")
    if config.twin:
        raise UserError(
            f"{run.path.name} is a control, whose weights come from a whole run. Launch a longer one instead."
        )
    has_schedule = config.method.gamma_schedule or any(entry.schedule for entry in config.task.objectives.values())
    changes = {
        "the optimiser restarts": not has_optimizer(run.checkpoints.final),
        "the critic restarts": config.method.chosen.critic and not has_optimizer(run.checkpoints.final),
        "the learning rate joins the longer schedule": config.optim.schedule != "constant",
        "gamma and the weights join the longer schedule": has_schedule,
    }
    extended = [*config.train.extended, *(f"{change} after step {done}" for change, holds in changes.items() if holds)]
    return config.model_copy(update={"train": config.train.model_copy(update={"extended": extended})})
