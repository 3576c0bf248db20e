"""What each subcommand does. Each imports what it needs, so that the light ones start at once."""

import logging
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from samrpo.errors import UserError
from samrpo.runs import DEFAULT_RESULTS_DIR

if TYPE_CHECKING:
    from samrpo.config import Config

SCALE_NOTICES = {
    "smoke": "a check of the data, rewards and method, with small models. Its scores mean nothing.",
    "one_gpu": "a smaller model and a shorter run, not the paper's result.",
}


def run(arguments: Namespace) -> int:
    from samrpo.experiments.settings.compose import compose_sweep

    overrides = [word for word in arguments.words if not (arguments.cfg and word == "job")]  # Hydra's `--cfg job`.
    _name_site(overrides)
    return _launch(compose_sweep(overrides, arguments.multirun, arguments.config_dir), arguments)


def reproduce(arguments: Namespace) -> int:
    from samrpo.experiments.commands.reproduce import EXPERIMENTS, check_machine_can_run

    names, overrides = _split(arguments.words)
    if len(names) != 1:
        raise UserError(f"Name one of {', '.join(EXPERIMENTS)}, then any KEY=VALUE overrides.")
    configs = _reproduction(names[0], overrides, arguments.config_dir)
    if not (arguments.dry_run or arguments.cfg):
        check_machine_can_run(configs)
    return _launch(configs, arguments)


def evaluate(arguments: Namespace) -> int:
    from samrpo.experiments.commands.evaluate import compose_evaluations

    targets, overrides = _split(arguments.words)
    if len(targets) > 1 or not arguments.words or (arguments.regrade and not targets):
        raise UserError("Name one run, checkpoint or hub model, then any KEY=VALUE overrides: see samrpo eval --help.")
    _name_site()
    if arguments.regrade:
        from samrpo.experiments.commands.regrade import regrade_runs

        if arguments.dry_run:
            raise UserError("--regrade has no dry run. It leaves the run as it is, and writes to regraded/.")
        _show_warnings()
        regrade_runs(Path(targets[0]), overrides)
        return 0
    target = targets[0] if targets else None
    return _launch(compose_evaluations(target, overrides, arguments.multirun, arguments.config_dir), arguments)


def score(arguments: Namespace) -> None:
    from samrpo.experiments.commands.score import score_file

    _show_warnings()
    score_file(arguments.task, arguments.file, sandbox=not arguments.no_sandbox, prelude=arguments.prelude)


def data(arguments: Namespace) -> int:
    from samrpo.experiments.commands.data import fetch_data

    names, overrides = _split(arguments.words)
    _name_site(None if names or not overrides else overrides)
    return fetch_data(names, overrides, arguments.mirror, arguments.config_dir)


def doctor(arguments: Namespace) -> int:
    from samrpo.experiments.commands.doctor import examine
    from samrpo.experiments.settings.compose import compose_sweep

    names, overrides = _split(arguments.words)
    if len(names) > 1:
        raise UserError("Name at most one thing to reproduce, then any KEY=VALUE overrides.")
    if names:
        return examine(_reproduction(names[0], overrides, arguments.config_dir))
    _name_site(overrides)
    return examine(compose_sweep(overrides, multirun=True, config_dir=arguments.config_dir))


def status(arguments: Namespace) -> int:
    from samrpo.experiments.commands.status import print_status

    return print_status(arguments.results or _default_results())


def cancel(arguments: Namespace) -> int:
    from samrpo.experiments.commands.cancel import cancel_runs

    return cancel_runs(arguments.results or _default_results(), arguments.words, arguments.all)


def report(arguments: Namespace) -> int:
    from samrpo.analysis.tracking.wandb_client import check_installed
    from samrpo.analysis.write import write_report
    from samrpo.experiments.commands.upload import asked_destination, publish_report
    from samrpo.experiments.launch.corrections import newer_versions

    destination = asked_destination(arguments.project, arguments.entity)
    if arguments.wandb:
        check_installed("--wandb", "wandb_workspaces")
    elif destination.project or destination.entity:
        raise UserError("--project and --entity would have no effect. Add --wandb.")
    results = arguments.results or [_default_results()]
    out = arguments.out or results[0] / "report"
    written = write_report(results, out, arguments.export, newer_versions)
    unpublished = arguments.wandb and publish_report(written, destination, out)
    return int(bool(written.results.skipped or unpublished))


def upload(arguments: Namespace) -> int:
    from samrpo.analysis.tracking.wandb_client import check_installed
    from samrpo.experiments.commands.upload import asked_destination, upload_runs

    check_installed("samrpo upload")
    destination = asked_destination(arguments.project, arguments.entity)
    return upload_runs(arguments.results or _default_results(), arguments.words, destination, arguments.offline)


def _reproduction(name: str, overrides: Sequence[str], config_dir: Path | None) -> list["Config"]:
    from samrpo.experiments.commands.reproduce import compose_reproduction, defaults_to_slurm

    _name_site()
    if not defaults_to_slurm(overrides):
        return compose_reproduction(name, overrides, config_dir)
    configs = compose_reproduction(name, ["cluster=slurm", *overrides], config_dir)
    _say("Using cluster=slurm, as sbatch is installed. cluster=local runs on this machine instead.")
    return configs


def _launch(configs: Sequence["Config"], arguments: Namespace) -> int:
    if arguments.cfg:
        return _print_settings(configs)
    for scale in sorted({config.scale for config in configs} & SCALE_NOTICES.keys()):
        _say(f"scale={scale}: {SCALE_NOTICES[scale]}")
    if arguments.dry_run:
        from samrpo.experiments.commands.dry_run import print_dry_run

        return print_dry_run(configs)
    from samrpo.experiments.launch.sweep import run_sweep

    logging.getLogger("samrpo").addHandler(logging.NullHandler())  # Each run repeats planning's warnings.
    return run_sweep(configs)


def _print_settings(configs: Sequence["Config"]) -> int:
    import yaml

    dumps = [config.model_dump() for config in configs]
    for settings in dumps:
        if settings["train"]["epochs"] is not None:
            settings["train"]["steps"] = None  # Not known until the data is read.
    print(yaml.safe_dump_all(dumps, sort_keys=False, allow_unicode=True), end="")
    return 0


def _name_site(overrides: Sequence[str] | None = None) -> None:
    """With the `overrides` of a command that may take the site's experiment, name that too."""
    from samrpo.experiments.settings.overrides import given_by
    from samrpo.experiments.settings.site_file import load_site

    if (site := load_site()).path:
        choices = [] if overrides is None else site.choices(given_by(overrides))
        experiment = [choice for choice in choices if choice.startswith("experiment=")]
        _say(", with ".join([f"Site file: {site.path}", *experiment]))


def _default_results() -> Path:
    from samrpo.experiments.settings.site_file import load_site

    if chosen := load_site().values.get("results_dir"):
        _name_site()
    return Path(chosen or DEFAULT_RESULTS_DIR)


def _split(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Names and paths, and overrides."""
    overrides = [word for word in words if ("=" in word or word.startswith("~")) and not os.path.lexists(word)]
    return [word for word in words if word not in overrides], overrides


def _say(notice: str) -> None:
    print(notice, file=sys.stderr)


def _show_warnings() -> None:
    logging.basicConfig(format="warning: %(message)s")
