"""What a watched page shows of unfinished runs: their progress, their curves, and their newest samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from samrpo.analysis.figures import Chart
from samrpo.analysis.figures.curves import held_out_curves
from samrpo.analysis.figures.selection import Figure, rewards_and_weights
from samrpo.analysis.figures.series import Series, Styles, styles_of
from samrpo.analysis.measures import own_measures, scores_of
from samrpo.analysis.page.samples import MOST_RUNS, Group, newest_group
from samrpo.analysis.results import RunReader
from samrpo.analysis.run import Run
from samrpo.analysis.sweeps import Sweep
from samrpo.analysis.tables.table import Cell, Table
from samrpo.errors import UserError
from samrpo.text import join_sentences

NOTE = "Thin lines that end in a circle are unfinished runs, which are in no mean."


@dataclass(frozen=True)
class Watched:
    time: str
    reload_seconds: float | None
    """None once the watch has ended."""
    problem: str = ""


@dataclass(frozen=True)
class Unfinished:
    """One sweep's unfinished runs."""

    sweep: Sweep
    progress: Table
    charts: Sequence[Chart]
    groups: Sequence[tuple[str, Run, Group]]
    """Each with its title."""


def unfinished_in(sweeps: Sequence[Sweep]) -> Iterator[Unfinished]:
    styles = styles_of(sweeps)
    for sweep in sweeps:
        labels = {run: setting.label for setting in sweep.settings for run in setting.runs if run.status != "complete"}
        if not labels:
            continue
        runs = sorted(labels, key=lambda run: run.status != "running")
        titles = {run: f"{labels[run]} seed={run.seed}" for run in runs}
        rows = [[Cell(titles[run]), Cell(run.status), _step(run)] for run in runs]
        progress = Table("", sweep.title, [["Run", "Status", "Step"]], rows, 1, notes=[], records=[])

        charts = [
            Chart(f"{sweep.name}-unfinished-{name}", f"Unfinished: {subject}.", plot, join_sentences([NOTE, plot.note]))
            for name, subject, plot in _figures(sweep, styles)
            if plot
        ]
        newest = [(titles[run], run, newest_group(run)) for run in runs[:MOST_RUNS]]
        yield Unfinished(sweep, progress, charts, [(title, run, group) for title, run, group in newest if group])


def _step(run: Run) -> Cell:
    time_left = run.folder.metrics.time_left(run.steps) if run.folder and run.status == "running" else ""
    return Cell(f"{len(run.metrics)} of {run.steps}", time_left)


def _figures(sweep: Sweep, styles: Styles) -> Iterator[Figure]:
    """Yield the curves of the unfinished runs, beside the means of the complete ones."""
    series = [Series(one.label, [_with_scores(run) for run in one.runs], styles[one.label]) for one in sweep.settings]
    runs = [run for one in series for run in one.runs]
    if not any(len(run.metrics) for run in runs if run.status != "complete"):
        return
    yield from rewards_and_weights(series)

    benchmarks = list(dict.fromkeys(name for run in runs for name in run.benchmarks))
    objectives = [measure for measure in own_measures(*runs) if measure.column.startswith("reward/")]
    outcomes = {
        measure: [name for name in benchmarks if any(scores_of([run], measure, [name], step=0) for run in runs)]
        for measure in objectives
    }
    yield "held-out", f"held-out scores on {', '.join(benchmarks)}", held_out_curves(series, outcomes)


def _with_scores(run: Run) -> Run:
    """Give an unfinished run the evaluations that it has so far, unless it is just deleting them to resume."""
    if run.status == "complete" or not run.folder:
        return run
    try:
        return replace(run, scores=RunReader(run.folder).scores())
    except (UserError, OSError):
        return run
