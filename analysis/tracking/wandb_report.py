"""`samrpo report --wandb`: one W&B Report, created once and updated from then on."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import wandb
from wandb_workspaces.reports.v2 import interface as wr

from samrpo.analysis.report import Report
from samrpo.analysis.run import Run
from samrpo.analysis.tracking.wandb_client import Destination, WandbError, sign_in, wandb_errors
from samrpo.analysis.tracking.wandb_layout import blocks_of, plotted_metrics
from samrpo.analysis.tracking.wandb_names import wandb_id, wandb_name
from samrpo.errors import UserError
from samrpo.storage import write_text

IDS_FILE = "wandb-report.json"
TITLE = "samrpo results"
DESCRIPTION = "Written by samrpo report, which replaces it at each save. Clone it to edit it."


def save_report(report: Report, destination: Destination, out: Path) -> tuple[str, list[str]]:
    """The report's address, and whatever it plots that W&B lacks."""
    ids = _saved_ids(out / IDS_FILE)
    with wandb_errors():
        destination = sign_in(destination)
        path = f"{destination.entity}/{destination.project}"
        key = f"{wandb.Api().settings['base_url']}/{path}"
        page = wr.Report(destination.project_name, destination.entity or "", TITLE, DESCRIPTION, width="fluid")
        page.blocks, page.id = blocks_of(report, destination.project), ids.get(key, "")
    try:
        with wandb_errors():
            page.save()
    except WandbError as error:
        hint = f" If the report was deleted in W&B, delete {out / IDS_FILE} too." if key in ids else ""
        raise WandbError(f"{error}{hint}") from error
    write_text(out / IDS_FILE, json.dumps(ids | {key: page.id}, indent=2) + "\n")
    try:
        with wandb_errors():
            complete = [run for run in report.results.runs if run.status == "complete"]
            return page.url, list(_gaps({wandb_id(run, destination.project): run for run in complete}, path))
    except WandbError as error:
        return page.url, [f"Its metrics could not be checked: {error}"]


def _gaps(runs: Mapping[str, Run], path: str) -> Iterator[str]:
    found = wandb.Api().runs(path, {"name": {"$in": list(runs)}}, lazy=False)
    summaries = {copy.id: copy.summary_metrics for copy in found}
    for copy_id, run in runs.items():
        name, summary = f"{wandb_name(run)} ({run.id})", summaries.get(copy_id)
        if summary is None:
            yield f"{name} is not in {path}."
        elif missing := [metric for metric in plotted_metrics(run) if metric not in summary]:
            yield f"{name} lacks {', '.join(missing)} in {path}."
        elif summary.get("status") != "complete":
            yield f"{name} is only partly in {path}."


def _saved_ids(file: Path) -> dict[str, str]:
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (TypeError, ValueError) as error:
        raise UserError(f"{file} is damaged. Restore it, or delete it to get a new W&B Report.") from error
