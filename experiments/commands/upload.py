"""`samrpo upload`: send runs to W&B. `samrpo report --wandb` saves its W&B Report here too."""

import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samrpo.analysis.tracking.wandb_client import (
    Destination,
    WandbError,
    check_installed,
    prepare_environment,
    sign_in,
    wandb_errors,
)
from samrpo.config.wandb import checked_name
from samrpo.errors import UserError
from samrpo.experiments.commands.common import default_results_dir, find_named
from samrpo.experiments.settings.site_file import load_site
from samrpo.experiments.tracking.wandb_follower import wandb_folder
from samrpo.runs.folder import RunFolder

if TYPE_CHECKING:
    from samrpo.analysis.report import Report


def main(arguments: Namespace) -> int:
    """Send the named runs, or else all in the results folder. Return 1 if one that has ended could not be sent."""
    check_installed("samrpo upload")
    from_flags = destination_from_flags(arguments)
    results = arguments.results or default_results_dir()
    named = [run for target in arguments.words for run in find_named(target, results)]
    folders = list(dict.fromkeys(named or find_named(None, results)))
    site = _site_destination()

    prepare_environment()
    if not arguments.offline:
        _check_credentials(from_flags)

    exit_status = 0
    for folder in folders:
        try:
            with wandb_errors():
                destination = from_flags.or_else(_stored_destination(folder.record())).or_else(site)
                outcome = _upload(folder, destination, arguments.offline)
            print(f"{folder.path.name}: {outcome}", flush=True)
        except (UserError, OSError) as error:
            print(f"error: {folder.path.name}: {error}", file=sys.stderr)
            exit_status = 1
    return exit_status


def destination_from_flags(arguments: Namespace) -> Destination:
    project = None if arguments.project is None else checked_name(arguments.project)
    entity = None if arguments.entity is None else checked_name(arguments.entity)
    return Destination(project, entity)


def publish_report(report: "Report", from_flags: Destination, out: Path) -> bool:
    """Save the W&B Report. Return whether it was saved, and W&B has all of the runs that it plots."""
    prepare_environment()
    from samrpo.analysis.tracking.wandb_report import save_report

    try:
        destination = _shared_destination(report, from_flags).or_else(_site_destination())
        url, incomplete = save_report(report, destination, out)
    except (UserError, OSError) as error:
        print(f"error: The W&B Report was not saved: {error}", file=sys.stderr)
        return False
    print(f"W&B Report: {url}")
    if incomplete:
        print("error: Some of its curves may be missing. `samrpo upload` sends them.", file=sys.stderr)
        for message in incomplete:
            print(f"  {message}", file=sys.stderr)
    return not incomplete


def _check_credentials(destination: Destination) -> None:
    try:
        with wandb_errors():
            sign_in(destination)
    except WandbError as error:
        raise WandbError(f"Nothing was sent to W&B: {error}") from error


def _upload(folder: RunFolder, destination: Destination, offline: bool) -> str:
    """Send one run, and return what to tell the user."""
    from samrpo.analysis.results import load_results
    from samrpo.experiments.tracking.wandb_copy import open_copy

    if folder.is_trls():
        return "left out, as TRL's trainer made it. TRL's report_to sends a run to W&B"
    status = folder.status()
    if status in ("queued", "running"):
        return f"left out, as it is {status}"
    damage = load_results(folder.path).skipped
    if damage:  # Steps cannot be corrected once W&B has them.
        raise UserError(damage[0])
    with open_copy(folder, "offline" if offline else "online", destination) as copy:
        place = copy.url or wandb_folder(folder)
        copy.finish(status)
    return f"{status}, in {place}"


def _shared_destination(report: "Report", from_flags: Destination) -> Destination:
    """Return the project and entity of the report's runs. Raise if they differ and no flag chooses one."""
    own = [from_flags.or_else(_stored_destination(run.record)) for run in report.results.runs]
    project = _only_name("project", [destination.project for destination in own])
    entity = _only_name("entity", [destination.entity for destination in own])
    return Destination(project, entity)


def _only_name(key: str, names: Sequence[str | None]) -> str | None:
    given = sorted({name for name in names if name is not None})
    if len(given) > 1:
        raise UserError(f"These runs differ in wandb.{key}: {', '.join(given)}. Choose one with --{key}.")
    return given[0] if given else None


def _stored_destination(record: Mapping[str, Any]) -> Destination:
    settings = record["config"].get("wandb", {})
    return Destination(settings.get("project"), settings.get("entity"))


def _site_destination() -> Destination:
    values = load_site().values
    return Destination(values.get("wandb.project"), values.get("wandb.entity"))
