"""`samrpo upload`: send runs to W&B. `samrpo report --wandb` saves its W&B Report here too."""

import sys
from argparse import Namespace
from collections.abc import Mapping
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
    from_flags, offline = destination_from_flags(arguments), arguments.offline
    results = arguments.results or default_results_dir()
    named = [run for target in arguments.words for run in find_named(target, results)]
    folders = list(dict.fromkeys(named or find_named(None, results)))
    site = _site_destination()
    prepare_environment()
    if not offline:
        try:
            with wandb_errors():
                sign_in(from_flags)
        except WandbError as error:
            raise WandbError(f"Nothing was sent to W&B: {error}") from error
    failures = 0
    for folder in folders:
        try:
            with wandb_errors():
                outcome = _upload(
                    folder, from_flags.or_else(_stored_destination(folder.record())).or_else(site), offline
                )
            print(f"{folder.path.name}: {outcome}", flush=True)
        except (UserError, OSError) as error:
            print(f"error: {folder.path.name}: {error}", file=sys.stderr)
            failures += 1
    return int(bool(failures))


def destination_from_flags(arguments: Namespace) -> Destination:
    names = arguments.project, arguments.entity
    return Destination(*(name if name is None else checked_name(name) for name in names))


def publish_report(report: "Report", from_flags: Destination, out: Path) -> bool:
    """Save the W&B Report. Return whether it was saved, and W&B has all of the runs that it plots."""
    prepare_environment()
    from samrpo.analysis.tracking.wandb_report import save_report

    try:
        url, incomplete = save_report(report, _shared_destination(report, from_flags).or_else(_site_destination()), out)
    except (UserError, OSError) as error:
        print(f"error: The W&B Report was not saved: {error}", file=sys.stderr)
        return False
    print(f"W&B Report: {url}")
    if incomplete:
        print("error: Some of its curves may be missing. `samrpo upload` sends them.", file=sys.stderr)
        print(*(f"  {run}" for run in incomplete), sep="\n", file=sys.stderr)
    return not incomplete


def _upload(folder: RunFolder, destination: Destination, offline: bool) -> str:
    from samrpo.analysis.results import load_results
    from samrpo.experiments.tracking.wandb_copy import open_copy

    if (status := folder.status()) in ("queued", "running"):
        return f"left out, as it is {status}"
    if damage := load_results(folder.path).skipped:  # Steps cannot be corrected once W&B has them.
        raise UserError(damage[0])
    with open_copy(folder, "offline" if offline else "online", destination) as copy:
        place = copy.url or wandb_folder(folder)
        copy.finish(status)
    return f"{status}, in {place}"


def _shared_destination(report: "Report", from_flags: Destination) -> Destination:
    """Return the project and entity of the report's runs. Raise if they differ and no flag chooses one."""
    own = [from_flags.or_else(_stored_destination(run.record)) for run in report.results.runs]
    chosen = {}
    for key in ("project", "entity"):
        names = sorted({getattr(destination, key) for destination in own} - {None})
        if len(names) > 1:
            raise UserError(f"These runs differ in wandb.{key}: {', '.join(names)}. Choose one with --{key}.")
        chosen[key] = names[0] if names else None
    return Destination(**chosen)


def _stored_destination(record: Mapping[str, Any]) -> Destination:
    settings = record["config"].get("wandb", {})
    return Destination(settings.get("project"), settings.get("entity"))


def _site_destination() -> Destination:
    values = load_site().values
    return Destination(values.get("wandb.project"), values.get("wandb.entity"))
