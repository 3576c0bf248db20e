"""`samrpo eval`: evaluate a model as a run of zero steps, so that it gets an id, provenance and stored samples."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.commands.common import print_site, show_warnings, split_words
from samrpo.experiments.commands.run import launch
from samrpo.experiments.settings.compose import compose_sweep, stored_settings
from samrpo.experiments.settings.overrides import group_chosen_by, quoted
from samrpo.runs.folder import RunFolder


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
    return launch(compose_evaluations(target, overrides, arguments.multirun, arguments.config_dir), arguments)


def compose_evaluations(
    target: str | None, overrides: Sequence[str], multirun: bool, config_dir: Path | None
) -> list[Config]:
    """Return the configs that evaluate `target`: a run, a checkpoint, a model's folder or a hub id.

    A run or its checkpoint brings that run's settings, unless overrides choose an experiment, task, method or model.
    """
    fixed, base = ["train.steps=0"], None
    if target:
        run, model = _locate(target)
        fixed += [f"model.path={quoted(model)}", "init_from=null"]
        if run and set(map(group_chosen_by, overrides)) <= {None, "backend", "cluster"}:
            base = stored_settings(run)
    return compose_sweep([*overrides, *fixed], multirun, config_dir, base)


def _locate(target: str) -> tuple[RunFolder | None, str]:
    """Return the run that `target` belongs to, if any, and the model's path or hub id."""
    path = Path(target).expanduser().absolute()
    run = RunFolder(path)
    if not run.exists():
        owner = RunFolder(path.parent.parent)
        return (owner, str(path)) if path.is_dir() and owner.exists() else (None, target)
    if run.checkpoints.final.exists():
        return run, str(run.checkpoints.final)
    if steps := run.checkpoints.steps():
        raise UserError(f"{target} has not finished. To evaluate it so far, name {run.checkpoints.at(steps[-1])}.")
    raise UserError(f"{target} has no checkpoint to evaluate.")
