"""Plots metrics or held-out scores against the step: each setting's mean over its seeds, in a band of their spread.

The data is each seed's raw curve, and the spec smooths and averages it. So the page can show seeds, or leave some out.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from samrpo.analysis.figures.plot import Plot, Spec, layer, quantity
from samrpo.analysis.figures.series import Series, params_of
from samrpo.analysis.figures.stillness import still_among, still_note
from samrpo.analysis.measures import Measure, own_measures, scores_of
from samrpo.analysis.run import Run
from samrpo.analysis.statistics import seed_means
from samrpo.text import join_sentences

STEPS_PER_SMOOTHED_STEP = 12
MOST_WITH_BANDS = 6
MOST_LARGE_PANELS = 6
MOST_DOTTED_STEPS = 25
DIGITS = 4
COLOUR = {"expr": "colours[datum.setting]"}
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

    @property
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

    steps = min(one.first.steps for one in series) // STEPS_PER_SMOOTHED_STEP
    window = steps if steps % 2 else steps + 1  # Odd, so that it has a centre.
    with_parts = {column.removeprefix("reward/") for one in series for column in one.first.parts}
    has_parts = any(metric.partition("/")[2] in with_parts for metric in titles)
    return _plot(series, panels, axis, window, note=PARTS_NOTE if has_parts else "")


def held_out_curves(series: Sequence[Series], outcomes: Outcomes) -> Plot | None:
    """Plot held-out scores. The first keeps its panel even if it never moves."""
    series = [one for one in series if one.first.steps]
    panels = []
    for measure, benchmarks in outcomes.items():
        if not measure.area:
            curves = {one: _held_out(one.runs, measure, benchmarks) for one in series}
            panels.append(Panel(measure.name, curves, measure.bounds))
    was_chosen = any(measure.chosen_at_start for measure in outcomes)
    note = join_sentences(["Dots are the steps that were evaluated.", CHOSEN_NOTE if was_chosen else ""])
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
    series: Sequence[Series], panels: Sequence[Panel], axis: str | None, window: int, note: str, kept: Sequence[str] = ()
) -> Plot | None:
    panels = [panel for panel in panels if panel.measured]
    if not panels:
        return None
    means = {panel.title: pd.concat(own.mean(axis=1) for own in panel.measured.values()) for panel in panels}
    still = still_among(means, kept)
    panels = [panel for panel in panels if panel.title not in still]

    seed_counts = {sum(run.status == "complete" for run in one.runs) for one in series}
    has_bands = len(series) <= MOST_WITH_BANDS
    is_roomy = len(panels) <= MOST_LARGE_PANELS
    smoothing = f"Moving average of {window} steps." if window > 1 else ""
    options = {"bands": has_bands, "eachSeed": False, "smoothing": window, "bounds": [one.bounds for one in panels]}
    return Plot(
        titles=[panel.title for panel in panels],
        values=list(_values(series, panels)),
        layers=_layers(series, axis),
        records=[record for panel in panels for record in _records(panel)],
        note=join_sentences([_seeds_note(seed_counts, has_bands), smoothing, note, still_note(still)]),
        height=170 if is_roomy else 80,
        narrowest=140 if is_roomy else 90,
        transforms=_smoothing(window),
        params=params_of(series) | options,
    )


def _seeds_note(counts: set[int], has_bands: bool) -> str:
    most = max(counts)
    if most <= 1:
        return "One seed." if most else ""
    bands = "; bands are ± one standard deviation over seeds" if has_bands else ""
    return f"Mean of {most if len(counts) == 1 else 'n'} seeds{bands}."


def _values(series: Sequence[Series], panels: Sequence[Panel]) -> Iterator[dict[str, Any]]:
    """Yield each run's curve in each panel, rounded to keep the page small."""
    for number, panel in enumerate(panels):
        size = max(by_run.abs().max(axis=None) for by_run in panel.measured.values())
        decimals = DIGITS - math.ceil(math.log10(size)) if size else 0
        for one, by_run in panel.measured.items():
            for run, curve in zip(by_run.columns, by_run.to_numpy().round(max(1, decimals)).T, strict=True):
                place = {"panel": number, "setting": series.index(one), "seed": run.seed}
                state = {} if run.status == "complete" else {"unfinished": run.status}
                # A step without a value breaks a line, but an unfinished run just ends.
                shown = np.isfinite(curve) if state else np.full(len(curve), True)
                raw = np.where(np.isfinite(curve), curve, None)[shown].tolist()
                yield {**place, **state, "step": by_run.index[shown].tolist(), "raw": raw}


def _records(panel: Panel) -> Iterator[dict[str, Any]]:
    """Yield a row for each setting and step, not smoothed: the mean, the standard deviation, and each seed."""
    for one, by_run in panel.measured.items():
        columns = ["mean", "sd", *(f"seed {run.seed}" for run in by_run.columns)]
        rows = np.column_stack([by_run.mean(axis=1), by_run.std(axis=1), by_run])
        for step, row in zip(by_run.index, rows.tolist(), strict=True):
            yield {"setting": one.label, "measure": panel.title, "step": step, **dict(zip(columns, row, strict=True))}


def _smoothing(window: int) -> list[Spec]:
    of_a_curve = {"groupby": ["panel", "setting", "seed"]}
    half = window // 2
    return [
        {"flatten": ["step", "raw"]},
        {"window": [{"op": "mean", "field": "raw", "as": "value"}], "frame": [-half, half], **of_a_curve},
    ]


def _layers(series: Sequence[Series], axis: str | None) -> list[Spec]:
    x = quantity("step", "step", scale={"nice": False}, axis={"format": "d", "tickMinStep": 1})
    y = quantity("value", axis, scale={"zero": False, "padding": 4}, axis={"format": "~f"})
    by_setting = {"x": x, "y": y, "detail": {"field": "setting"}}
    by_seed = {"x": x, "y": y, "detail": [{"field": "setting"}, {"field": "seed"}]}
    band = by_setting | {"y": y | {"field": "low"}, "y2": {"field": "high"}}
    keys = {
        "stroke": _key([one.style.colour for one in series]),
        "strokeDash": _key([one.style.dash for one in series]),
    }
    means = [
        layer("area", "bands && datum.seeds > 1 && datum.steps > 2", band, fill=COLOUR, opacity=0.14),
        # A line between a first and a last step alone would claim a path that nobody measured.
        layer("line", "datum.steps > 2", by_setting | keys),
        layer("point", f"datum.steps <= {MOST_DOTTED_STEPS}", by_setting, fill=COLOUR, size=22),
    ]
    return [
        layer("line", "eachSeed && !datum.unfinished", by_seed, stroke=COLOUR, strokeWidth=0.7, opacity=0.5),
        {"transform": _averaging(), "layer": means},
        layer("line", "datum.unfinished", by_seed, stroke=COLOUR, strokeWidth=1),
        layer("point", "datum.unfinished", by_seed, stroke=COLOUR, filled=False, size=10, strokeWidth=1),
    ]


def _key(styles: Sequence[Any]) -> Spec:
    """Return the encoding of the setting by one part of its style, with a legend."""
    scale = {"domain": list(range(len(styles))), "range": styles}
    legend = {"labelExpr": "labels[datum.value]", "symbolType": "stroke", "symbolSize": 700, "symbolLimit": 0}
    return {"field": "setting", "type": "nominal", "scale": scale, "legend": legend}


def _averaging() -> list[Spec]:
    """Return the transforms that give each setting's mean over its complete runs, and a band within the bounds."""
    statistics = [("mean", "value", "value"), ("mean", "raw", "raw"), ("stdev", "value", "sd"), ("valid", "value", "seeds")]
    floor = "bounds[datum.panel][0]"
    ceiling = "bounds[datum.panel][1]"
    return [
        {"filter": "!datum.unfinished"},
        {
            "aggregate": [{"op": op, "field": field, "as": name} for op, field, name in statistics],
            "groupby": ["panel", "setting", "step"],
        },
        {"joinaggregate": [{"op": "valid", "field": "value", "as": "steps"}], "groupby": ["setting"]},
        {"calculate": f"max(datum.value - datum.sd, isValid({floor}) ? {floor} : -MAX_VALUE)", "as": "low"},
        {"calculate": f"min(datum.value + datum.sd, isValid({ceiling}) ? {ceiling} : MAX_VALUE)", "as": "high"},
    ]
