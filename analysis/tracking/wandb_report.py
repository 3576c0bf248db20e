"""`samrpo report --wandb`: creates or updates one W&B Report, with each sweep's curves and tables."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import wandb
from wandb_workspaces.reports.v2 import interface as wr

from samrpo.analysis.report import Report, Section
from samrpo.analysis.run import Run
from samrpo.analysis.sweeps import Setting
from samrpo.analysis.tables.formats import as_markdown, markdown_text
from samrpo.analysis.tables.table import Table
from samrpo.analysis.tracking.wandb_client import Destination, WandbError, sign_in, wandb_errors
from samrpo.analysis.tracking.wandb_names import (
    SETTING,
    STEP,
    UNSCORED,
    benchmark_key,
    held_out_metrics,
    wandb_id,
    wandb_name,
)
from samrpo.errors import UserError
from samrpo.runs.columns import part_metrics
from samrpo.storage import write_text

IDS_FILE = "wandb-report.json"
TITLE = "samrpo results"
DESCRIPTION = "Written by samrpo report, which replaces it at each save. Clone it to edit it."
BANDS = "Each line is the mean over one setting's complete runs, and its band is their standard deviation."
PLOTTED_PREFIXES = ("reward/", "saturation/", "weight/", "tokens/", "turns/", "tools/")
PLOTTED_METRICS = ("share/conflicts", "share/kept")
COLUMNS = 3
PANEL_SIZE = 8
"""A panel's side, in a grid that is 24 units wide."""


def save_report(report: Report, destination: Destination, out: Path) -> tuple[str, list[str]]:
    """Save the W&B Report. Return its URL, and a message for each run or metric that it plots and W&B lacks."""
    ids = _saved_ids(out / IDS_FILE)
    with wandb_errors():
        destination = sign_in(destination)
        path = f"{destination.entity}/{destination.project}"
        key = f"{wandb.Api().settings['base_url']}/{path}"
        page = wr.Report(destination.project_name, destination.entity or "", TITLE, DESCRIPTION, width="fluid")
        page.blocks = blocks_of(report, destination.project)
        page.id = ids.get(key, "")  # With an id, saving replaces the earlier Report.
    try:
        with wandb_errors():
            page.save()
    except WandbError as error:
        hint = f" If the report was deleted in W&B, delete {out / IDS_FILE} too." if key in ids else ""
        raise WandbError(f"{error}{hint}") from error
    write_text(out / IDS_FILE, json.dumps(ids | {key: page.id}, indent=2) + "\n")

    complete = [run for run in report.results.runs if run.status == "complete"]
    try:
        with wandb_errors():
            by_id = {wandb_id(run, destination.project): run for run in complete}
            return page.url, list(_missing_in_wandb(by_id, path))
    except WandbError as error:
        return page.url, [f"Its metrics could not be checked: {error}"]


def _missing_in_wandb(runs: Mapping[str, Run], path: str) -> Iterator[str]:
    found = wandb.Api().runs(path, {"name": {"$in": list(runs)}}, lazy=False)
    summaries = {copy.id: copy.summary_metrics for copy in found}
    for copy_id, run in runs.items():
        name = f"{wandb_name(run)} ({run.id})"
        summary = summaries.get(copy_id)
        if summary is None:
            yield f"{name} is not in {path}."
            continue
        missing = [metric for metric in plotted_metrics(run) if metric not in summary]
        if missing:
            yield f"{name} lacks {', '.join(missing)} in {path}."
        elif summary.get("status") != "complete":
            yield f"{name} is only partly in {path}."


def _saved_ids(file: Path) -> dict[str, str]:
    """Return the id of each Report that was saved from here, by its server, entity and project."""
    if not file.exists():
        return {}
    try:
        return dict(json.loads(file.read_bytes()))
    except (TypeError, ValueError) as error:
        raise UserError(f"{file} is damaged. Restore it, or delete it to get a new W&B Report.") from error


def blocks_of(report: Report, project: str | None = None) -> list[Any]:
    """Return the W&B Report's content: each sweep's answer, then each sweep in full, then the papers' tables."""
    blocks: list[Any] = []
    for section in report.sections:
        sentences = [section.answer.sentence, *section.answer.notes, section.sweep.scale_note]
        answer = f"{section.sweep.title}: {' '.join(sentences)}"
        blocks.append(wr.MarkdownBlock(markdown_text(answer)))
    blocks.append(wr.TableOfContents())

    for section in report.sections:
        blocks += _sweep_blocks(section, project)

    if report.papers_run:
        blocks += [wr.H1("The papers"), *_tables(*report.papers_run)]
    return blocks


def plotted_metrics(run: Run) -> list[str]:
    """Return the metrics to plot, from the run's own files: W&B accepts any name, and draws an empty panel.

    Parts have a table, and no panels.
    """
    logged = run.metrics.dropna(axis="columns", how="all").columns
    logged = logged.drop(list(part_metrics(list(logged), run.config)))
    names = [name for name in logged if name.startswith(PLOTTED_PREFIXES) or name in PLOTTED_METRICS]
    for (_, benchmark), problems in run.evaluations.items():
        metrics = held_out_metrics(benchmark_key(benchmark, run.benchmarks), problems, run.config)
        # The share of unscored responses gets a panel only if there are some.
        names += [name for name, value in metrics.items() if value or not name.startswith(UNSCORED)]
    return list(dict.fromkeys(names))


def _sweep_blocks(section: Section, project: str | None) -> list[Any]:
    sweep = section.sweep
    settings = [setting for setting in sweep.settings if setting.complete]
    plotted = dict.fromkeys(name for run in sweep.complete for name in plotted_metrics(run))
    held_out = [name for name in plotted if name.startswith(("eval/", UNSCORED))]
    metrics = held_out + [name for name in plotted if name not in held_out]

    blocks: list[Any] = [wr.H1(sweep.title)]
    if sweep.scale_note:
        blocks.append(wr.P(sweep.scale_note))
    blocks += _tables(section.answer.table)
    if metrics:
        blocks += [wr.H2("Over seeds"), wr.P(BANDS), _grid(settings, metrics, project, bands=True)]
        blocks += [wr.H2("Each seed"), _grid(settings, metrics, project, bands=False)]
    return [*blocks, *_tables(section.take_off, *section.tables, section.settings)]


def _tables(*tables: Table | None) -> list[wr.MarkdownBlock]:
    return [wr.MarkdownBlock(as_markdown(table)) for table in tables if table]


def _grid(settings: Sequence[Setting], metrics: Sequence[str], project: str | None, bands: bool) -> wr.PanelGrid:
    """Return a grid with a panel for each metric. Each setting has its own run set, so that no line mixes two."""
    runsets = [
        wr.Runset(
            name=setting.label,
            filters=f"ID in {[wandb_id(run, project) for run in setting.complete]}",
            groupby=[f"config.{SETTING}"] if bands else [],
        )
        for setting in settings
    ]
    panels: list[Any] = [
        wr.LinePlot(
            title=metric,
            x=STEP,
            y=[metric],
            groupby_aggfunc="mean" if bands else None,
            groupby_rangefunc="stddev" if bands else None,
            legend_template="${runsetName}" if bands else "${runsetName} seed=${config:seed}",
            max_runs_to_show=sum(len(setting.complete) for setting in settings),
            layout=_layout(place),
        )
        for place, metric in enumerate(metrics)
    ]
    return wr.PanelGrid(runsets=runsets, panels=panels)


def _layout(place: int) -> wr.Layout:
    row, column = divmod(place, COLUMNS)
    return wr.Layout(x=column * PANEL_SIZE, y=row * PANEL_SIZE, w=PANEL_SIZE, h=PANEL_SIZE)
