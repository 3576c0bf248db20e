"""What a launch prints once its runs have ended: why any failed, and the others' table and figures."""

import functools
import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from samrpo.digest import digest
from samrpo.errors import UserError
from samrpo.experiments.launch.plan import Plan
from samrpo.experiments.launch.progress import reporting
from samrpo.runs.folder import RunFolder
from samrpo.storage import write_text


def why_unfinished(folder: RunFolder, known_cause: str | None) -> str:
    cause = known_cause or folder.explain() or "It was stopped. Repeat the command to resume."
    return f"{cause}\n  See {shown(_file_with_details(folder))}"


def _file_with_details(folder: RunFolder) -> Path:
    if folder.error_file.exists():
        return folder.error_file
    job = folder.job()
    if job and job.log and Path(job.log).exists():
        return Path(job.log)
    return folder.log_file


@functools.cache
def import_analysis() -> None:
    """Import what `summarise` needs, so that a launch can do so while it waits for its first runs."""
    with suppress(Exception):  # It must not stop the runs. `summarise` meets the error again.
        importlib.import_module("samrpo.analysis.figures")
        importlib.import_module("samrpo.analysis.summary")


def summarise(plans: Sequence[Plan], results: Path) -> None:
    """Print the runs' table, and save it with their curves under `sweeps/`."""
    from samrpo.analysis.figures import draw_curves
    from samrpo.analysis.summary import summary_table

    folders = [plan.folder.path for plan in plans]
    with reporting("Reading the results"):
        table = summary_table(folders)
    print(f"\n{table}\n", flush=True)

    sweep_id = digest(sorted(plan.id for plan in plans), length=8)
    out = results / "sweeps" / f"{plans[0].config.task.name}-{sweep_id}"
    write_text(out / "summary.txt", f"{table}\n")
    try:
        for figure in draw_curves(folders, out):
            print(f"Figure: {shown(figure)}")
    except UserError as error:  # The runs are whole, so the launch has not failed.
        print(error, file=sys.stderr)


def shown(path: Path) -> str:
    """Return a path as it is printed: relative, if it is under the working folder."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
