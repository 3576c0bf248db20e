"""`samrpo report`: write tables, figures and report.html from run folders, and with --wandb a W&B Report."""

from argparse import Namespace

from samrpo.analysis.tracking.wandb_client import check_installed
from samrpo.analysis.write import write_report
from samrpo.errors import UserError
from samrpo.experiments.commands.common import default_results_dir
from samrpo.experiments.commands.upload import destination_from_flags, publish_report
from samrpo.experiments.launch.corrections import newer_versions


def main(arguments: Namespace) -> int:
    """Return 1 if a run was skipped, or if the W&B Report is unsaved or incomplete."""
    destination = destination_from_flags(arguments)
    if arguments.wandb:
        check_installed("--wandb", "wandb_workspaces")
    elif destination.project or destination.entity:
        raise UserError("--project and --entity would have no effect. Add --wandb.")
    results = arguments.results or [default_results_dir()]
    out = arguments.out or results[0] / "report"
    choices = {"baseline": arguments.baseline, "metric": arguments.metric, "where": arguments.where or []}
    written = write_report(results, out, arguments.export, newer_versions, **choices)
    unpublished = arguments.wandb and publish_report(written, destination, out)
    return int(bool(written.results.skipped or unpublished))
