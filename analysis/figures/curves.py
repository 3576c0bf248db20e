"""Plots metrics or held-out scores against the step: each setting's mean over seeds, in a band of their spread."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from samrpo.analysis.figures.curve_spec import curve_layers, smoothing
from samrpo.analysis.figures.plot import Plot, finite
from samrpo.analysis.figures.series import Series, params_of
from samrpo.analysis.figures.stillness import still_among, still_note
from samrpo.analysis.measures import Measure, own_measures, scores_of
from samrpo.analysis.run import Run
from samrpo.analysis.statistics import seed_means
from samrpo.text import join_sentences

STEPS_PER_SMOOTHED_STEP = 12
MOST_WITH_BANDS = 6
MOST_LARGE_PANELS = 6
MOST_DOTTED_STEPS = 10
DIGITS = 4
PARTS_NOTE = "The reward of an objective with parts is a mean over those in each batch, so it moves with their mix."
CHOSEN_NOTE = "The worst quarter was chosen at step 0, so some of its rise is chance."

Outcomes = Mapping[Measure, Sequence[str]]
"""Each measure to plot, with the benchmarks that it is averaged over."""


@dataclass(frozen=True)
class Panel:
    title: str
    curves: Mapping[Series, pd.DataFrame]
    """For each setting, a row for each step and a column for each run."""
    bounds: tuple[float | None, float | None] = (None, None)

    @cached_property
    def measured(self) -> dict[Series, pd.DataFrame]:
        return {one: by_run for one, by_run in self.curves.items() if by_run.notna().any(axis=None)}


def of_objectives(series: Sequence[Series], kind: str, title: str = "{}") -> dict[str, str]:
    """Return the title of each objective's metric of one kind, such as `reward`."""
    names = dict.fromkeys(name for one in series for name in one.first.config["task"]["objectives"])
    return {f"{kind}/{name}": title.format(name) for name in names}


def training_curves(series: Sequence[Series], titles: Mapping[str, str], axis: str | None) -> Plot | None:
    """Plot metrics, which `titles` names. Return None if no run logged any."""
    series = [one for one in series if one.first.steps]
    if not series:
        return None
    bounds = {measure.column: measure.bounds for measure in own_measures(*(run for one in series for run in one.runs))}
    panels = []
    for metric, title in titles.items():
        curves = {one: _by_run(one.runs, metric) for one in series}
        panels.append(Panel(title, curves, bounds.get(metric, (None, None))))

    lengths = [len(run.metrics) for one in series for run in one.runs if len(run.metrics)]
    steps = min(lengths, default=0) // STEPS_PER_SMOOTHED_STEP
    window = steps if steps % 2 else steps + 1  # Odd, so that it has a centre.
    with_parts = {column.removeprefix("reward/") for one in series for column in one.first.parts}
    has_parts = any(metric.partition("/")[2] in with_parts for metric in titles)
    return _plot(series, panels, axis, window, note=PARTS_NOTE if has_parts else "")


def held_out_curves(series: Sequence[Series], outcomes: Outcomes) -> Plot | None:
    """Plot held-out scores, if a run was evaluated during training. The first has a panel even if it never moves."""
    series = [one for one in series if one.first.steps]
    if not any(0 < step < run.steps for one in series for run in one.runs for step in run.evaluated_steps):
        return None
    panels = []
    for measure, benchmarks in outcomes.items():
        if not measure.area:
            curves = {one: _held_out(one.runs, measure, benchmarks) for one in series}
            panels.append(Panel(measure.name, curves, measure.bounds))
    was_chosen = any(measure.chosen_at_start for measure in outcomes)
    note = CHOSEN_NOTE if was_chosen else ""
    return _plot(series, panels, "held-out score", 1, note, kept=[panel.title for panel in panels[:1]])


def _by_run(runs: Sequence[Run], metric: str) -> pd.DataFrame:
    return pd.DataFrame({run: run.metrics[metric] for run in runs if metric in run.metrics})


def _held_out(runs: Sequence[Run], measure: Measure, benchmarks: Sequence[str]) -> pd.DataFrame:
    """Return the complete runs' scores at the steps that they all have, and each other run's at its own."""
    complete = [run for run in runs if run.status == "complete"]
    groups = [complete, *([run] for run in runs if run not in complete)]
    curves: dict[Run, dict[int, float]] = {}
    for group in filter(None, groups):
        for step in group[0].evaluated_steps:
            scores = scores_of(group, measure, benchmarks, step)
            if scores:
                for run, mean in zip(group, seed_means(scores), strict=True):
                    curves.setdefault(run, {})[step] = mean
    return pd.DataFrame(curves).sort_index()


def _plot(
    series: Sequence[Series],
    panels: Sequence[Panel],
    axis: str | None,
    window: int,
    note: str,
    kept: Sequence[str] = (),
) -> Plot | None:
    panels = [panel for panel in panels if panel.measured]
    if not panels:
        return None
    means = {panel.title: pd.concat(own.mean(axis=1) for own in panel.measured.values()) for panel in panels}
    still = still_among(means, kept)
    panels = [panel for panel in panels if panel.title not in still]

    seed_counts = {sum(run.status == "complete" for run in one.runs) for one in series} - {0}
    has_bands = len(series) <= MOST_WITH_BANDS
    is_roomy = len(panels) <= MOST_LARGE_PANELS
    averaged = f"Moving average of {window} steps." if window > 1 else ""
    # A value between two gaps has no line, and would not show without a dot.
    dots = any(_is_sparse(by_run) for panel in panels for by_run in panel.measured.values())
    options = {"bands": has_bands, "eachSeed": False, "dots": dots, "smoothing": window}
    return Plot(
        titles=[panel.title for panel in panels],
        values=list(_values(series, panels)),
        layers=curve_layers(series, axis),
        records=[record for panel in panels for record in _records(panel)],
        note=join_sentences([_seeds_note(seed_counts, has_bands), averaged, note, still_note(still)]),
        height=170 if is_roomy else 80,
        narrowest=140 if is_roomy else 90,
        transforms=smoothing(window),
        params=params_of(series) | options | {"bounds": [panel.bounds for panel in panels]},
    )


def _is_sparse(by_run: pd.DataFrame) -> bool:
    steps = by_run.dropna(how="all").index
    return len(steps) <= MOST_DOTTED_STEPS or bool((np.diff(steps) > 1).any())


def _seeds_note(counts: set[int], has_bands: bool) -> str:
    most = max(counts, default=0)
    if most <= 1:
        return "One seed." if most else ""
    bands = "; bands are ± one standard deviation over seeds" if has_bands else ""
    return f"Mean of {most if len(counts) == 1 else 'n'} seeds{bands}."


def _values(series: Sequence[Series], panels: Sequence[Panel]) -> Iterator[dict[str, Any]]:
    """Yield each run's curve in each panel, rounded to keep the page small."""
    for number, panel in enumerate(panels):
        size = max(np.nanmax(np.abs(by_run.to_numpy())) for by_run in panel.measured.values())
        decimals = max(1, DIGITS - math.ceil(math.log10(size or 1)))
        for one, by_run in panel.measured.items():
            for run, curve in zip(_runs_in(by_run), by_run.to_numpy().round(decimals).T, strict=True):
                place = {"panel": number, "setting": series.index(one), "seed": run.seed}
                is_known = np.isfinite(curve)
                if run.status == "complete":
                    yield place | {"step": by_run.index.tolist(), "raw": list(map(finite, curve.tolist()))}
                elif is_known.any():
                    steps = by_run.index[is_known].tolist()
                    state = {"unfinished": run.status, "newest": steps[-1]}
                    yield place | state | {"step": steps, "raw": curve[is_known].tolist()}


def _runs_in(by_run: pd.DataFrame) -> list[Run]:
    return list(by_run.columns.to_numpy())


def _records(panel: Panel) -> Iterator[dict[str, Any]]:
    """Yield a row for each setting and step, not smoothed: the mean, the standard deviation, and each seed."""
    for one, by_run in panel.measured.items():
        columns = ["mean", "sd", *(f"seed {run.seed}" for run in _runs_in(by_run))]
        rows = np.column_stack([by_run.mean(axis=1), by_run.std(axis=1), by_run])
        for step, row in zip(by_run.index, rows.tolist(), strict=True):
            yield {"setting": one.label, "measure": panel.title, "step": step, **dict(zip(columns, row, strict=True))}
