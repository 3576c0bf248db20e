"""The blocks of the W&B Report: for each sweep its seed bands, its single runs and its tables."""

import re
from collections.abc import Sequence
from typing import Any

from wandb_workspaces.reports.v2 import interface as wr

from samrpo.analysis.report import Report, Section
from samrpo.analysis.run import Run
from samrpo.analysis.sweeps import Setting
from samrpo.analysis.tables.forms import as_markdown
from samrpo.analysis.tracking.wandb_names import SETTING, STEP, evaluation_metrics, wandb_id

PLOTTED = re.compile(r"(reward|saturation|weight|eval)/|share/(conflicts|kept)$|tokens/mean$")
COLUMNS = 3
PANEL_SIZE = 8
"""Of the 24 units that a grid is wide."""
BANDS = "Each line is the mean over one setting's complete runs, and its band is their standard deviation."


def blocks_of(report: Report, project: str | None = None) -> list[Any]:
    papers = [wr.MarkdownBlock(as_markdown(table)) for table in (report.claims, *report.paper_tables)]
    sweeps = [block for section in report.sections for block in _sweep_blocks(section, project)]
    return [wr.TableOfContents(), *sweeps, wr.H1("The papers"), *papers]


def plotted_metrics(run: Run) -> list[str]:
    """Taken from what the run's files hold, as W&B accepts any name and draws an empty panel."""
    names = [*run.metrics.dropna(axis="columns", how="all").columns]
    if len(run.scores):
        names += evaluation_metrics(run.scores)
    return list(filter(PLOTTED.match, names))


def _sweep_blocks(section: Section, project: str | None) -> list[Any]:
    sweep = section.sweep
    settings = [setting for setting in sweep.settings if setting.complete]
    metrics = list(dict.fromkeys(name for s in settings for run in s.complete for name in plotted_metrics(run)))
    blocks: list[Any] = [wr.H1(sweep.title), *([wr.P(sweep.scale_note)] if sweep.scale_note else [])]
    if metrics:
        blocks += [wr.H2("Over seeds"), wr.P(BANDS), _grid(settings, metrics, project, bands=True)]
        blocks += [wr.H2("Each seed"), _grid(settings, metrics, project, bands=False)]
    return [*blocks, *(wr.MarkdownBlock(as_markdown(table)) for table in section.tables)]


def _grid(settings: Sequence[Setting], metrics: Sequence[str], project: str | None, bands: bool) -> wr.PanelGrid:
    """A run set for each setting, so that no line can mix two."""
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
            layout=wr.Layout(place % COLUMNS * PANEL_SIZE, place // COLUMNS * PANEL_SIZE, PANEL_SIZE, PANEL_SIZE),
        )
        for place, metric in enumerate(metrics)
    ]
    return wr.PanelGrid(runsets=runsets, panels=panels)
