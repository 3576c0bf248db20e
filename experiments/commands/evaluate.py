"""`samrpo eval`: evaluate a model as a run of zero steps, or a folder of runs as their launch would."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.commands.common import print_site, show_warnings, split_words
from samrpo.experiments.commands.run import launch
from samrpo.experiments.launch.stored import plan_from, require_finished_or_planned, stored_settings
from samrpo.experiments.launch.sweep import launch_plans
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.experiments.settings.experiment_file import as_override
from samrpo.experiments.settings.overrides import group_chosen_by, quoted
from samrpo.runs.folder import RunFolder, find_runs

MODEL_KEYS = ("chat_template_kwargs", "trust_remote_code")
"""The settings under `model` that a run's model keeps under another task or experiment."""


def main(arguments: Namespace) -> int:
    targets, overrides = split_words(arguments.words)
    if len(targets) > 1 or not arguments.words or (arguments.regrade and not targets):
        raise UserError("Name one run, checkpoint or hub model, then any KEY=VALUE overrides: see samrpo eval --help.")
    print_site()
    if arguments.regrade:
        from samrpo.experiments.commands.regrade import regrade_runs

        if arguments.dry_run or arguments.cfg:
            raise UserError("--regrade has no dry run or --cfg. It leaves the run as it is, and writes to regraded/.")
        show_warnings()
        regrade_runs(Path(targets[0]), overrides)
        return 0

    target = targets[0] if targets else None
    runs = _runs_inside(target)
    if runs:
        return _evaluate_runs(runs, overrides, arguments)
    return launch(compose_evaluations(target, overrides, arguments.multirun, arguments.config_dir), arguments)


def compose_evaluations(
    target: str | None, overrides: Sequence[str], multirun: bool, config_dir: Path | None
) -> list[Config]:
    """Return the configs that evaluate `target`: a run, a checkpoint, a model's folder or a hub id.

    A run or its checkpoint brings that run's settings. Under another task or experiment, it brings only its model's.
    """
    if not target:
        return compose_sweep([*overrides, "train.steps=0"], multirun, config_dir)
    run, model = _locate(target)
    overrides = [*overrides, "train.steps=0", f"model.path={quoted(model)}", "init_from=null"]
    if not run:
        return compose_sweep(overrides, multirun, config_dir)

    stored = stored_settings(run)
    chooses_a_task = any(group_chosen_by(override) in ("task", "experiment") for override in overrides)
    if not chooses_a_task:
        return compose_sweep(overrides, multirun, config_dir, stored)
    stored_model = stored["model"]
    of_model = [f"model.{key}={as_override(stored_model[key])}" for key in MODEL_KEYS if stored_model.get(key)]
    return compose_sweep([*of_model, *overrides], multirun, config_dir)


def _runs_inside(target: str | None) -> list[RunFolder]:
    """Return the runs in a folder of runs, and none for any other target."""
    if not target or not Path(target).is_dir() or RunFolder(Path(target)).exists():
        return []
    return list(find_runs(Path(target).resolve()))


def _evaluate_runs(runs: Sequence[RunFolder], overrides: Sequence[str], arguments: Namespace) -> int:
    """Evaluate runs as their own launch would with these overrides, so that their scores pool over seeds."""
    trained = [run for run in runs if run.record()["config"]["train"]["steps"]]
    if not trained:
        raise UserError(f"{runs[0].path.parent} holds only evaluations, which have no model of their own.")
    if arguments.retrain:
        raise UserError("samrpo eval trains nothing. Add --retrain to the launch that made these runs.")

    pairs = []
    for run in trained:
        if run.is_complete():
            configs = compose_sweep(overrides, arguments.multirun, arguments.config_dir, stored_settings(run))
            pairs += [(run, config) for config in configs]
    # With no finished run, even a dry run goes on to the error of `require_finished_or_planned`.
    if pairs and (arguments.cfg or arguments.dry_run):
        return launch([config for _, config in pairs], arguments)
    plans = plan_from(pairs)
    require_finished_or_planned(trained, plans)
    return launch_plans(plans)


def _locate(target: str) -> tuple[RunFolder | None, str]:
    """Return the run that `target` belongs to, if any, and the model's path or hub id."""
    path = Path(target).expanduser().absolute()
    run = RunFolder(path)
    if not run.exists():
        owner = RunFolder(path.parent.parent)  # As in RUN/checkpoints/NAME.
        if path.is_dir() and owner.exists():
            return owner, str(path)
        return None, target
    run.refuse_trls()
    if run.checkpoints.final.exists():
        return run, str(run.checkpoints.final)
    steps = run.checkpoints.steps()
    if steps:
        raise UserError(f"{target} has not finished. To evaluate it so far, name {run.checkpoints.at(steps[-1])}.")
    raise UserError(f"{target} has no checkpoint to evaluate.")
