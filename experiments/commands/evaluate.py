"""`samrpo eval`: a run of no steps, so that an evaluation has an identity, provenance and stored samples too."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.experiments.settings.overrides import group_chosen_by, quoted
from samrpo.runs.folder import RunFolder


def compose_evaluations(
    target: str | None, overrides: Sequence[str], multirun: bool, config_dir: Path | None
) -> list[Config]:
    """`target` is a run, a checkpoint, a model's folder or a hub id.

    A run or its checkpoint brings that run's settings, unless overrides choose an experiment, task, method or model.
    """
    fixed, base = ["train.steps=0"], None
    if target:
        run, model = _locate(target)
        fixed += [f"model.path={quoted(model)}", "init_from=null"]
        if run and set(map(group_chosen_by, overrides)) <= {None, "backend", "cluster"}:
            base = stored_settings(run)
    return compose_sweep([*overrides, *fixed], multirun, config_dir, base)


def stored_settings(run: RunFolder) -> dict[str, Any]:
    """A run's config, with results going beside it even if it has been moved."""
    settings: dict[str, Any] = run.record()["config"]
    parent = run.path.absolute().parent
    return settings | {"results_dir": str(parent.parent if parent.name == "runs" else parent)}


def _locate(target: str) -> tuple[RunFolder | None, str]:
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
