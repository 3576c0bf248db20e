"""`samrpo report`: write tables, figures and report.html from run folders, and with --wandb a W&B Report."""

import gc
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from samrpo.analysis.tracking.wandb_client import check_installed
from samrpo.errors import UserError
from samrpo.experiments.commands.common import default_results_dir
from samrpo.experiments.commands.upload import destination_from_flags, publish_report

GC_THRESHOLD = 200_000
"""At Python's default of 700 allocations, collecting takes a tenth of a large report's time."""


def main(arguments: Namespace) -> int:
    """Return 1 if a run was skipped, or if the W&B Report is unsaved or incomplete."""
    destination = destination_from_flags(arguments)
    if arguments.wandb:
        check_installed("--wandb", "wandb_workspaces")
    elif destination.project or destination.entity:
        raise UserError("--project and --entity would have no effect. Add --wandb.")
    if arguments.watch and (arguments.wandb or arguments.export):
        raise UserError("--watch only keeps the page current. Use --wandb or --export in a report of their own.")
    goal = _goal_of(arguments.words)
    results = arguments.results or [default_results_dir()]
    out = arguments.out or results[0] / "report"

    # Imported only now, as pandas, SciPy and Hydra are slow to load.
    from samrpo.analysis.watch import watch
    from samrpo.analysis.write import write_report
    from samrpo.experiments.settings.repeating import repeat_of

    gc.set_threshold(GC_THRESHOLD)
    choices = {"baseline": arguments.baseline, "metric": arguments.metric, "where": arguments.where or [], "goal": goal}
    if arguments.watch:
        watch(results, out, choices, repeat_of)
        return 0
    report = write_report(results, out, arguments.export, repeat_of=repeat_of, **choices)
    if arguments.wandb and not publish_report(report, destination, out):
        return 1
    return 1 if report.results.skipped else 0


def _goal_of(words: Sequence[str]) -> dict[str, Any]:
    if not words:
        return {}
    from samrpo.experiments.settings.goal import split_goal  # Only now, as it loads Hydra.

    goal, others = split_goal(words)
    if others:
        raise UserError(f"{others[0]} is no part of a goal. Choose folders with --results, and runs with --where.")
    return goal
