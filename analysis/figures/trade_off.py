"""Plots each setting's final score in the primary outcome against another objective, with a label for each point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from samrpo.advantages.arrays import Floats
from samrpo.analysis.comparisons import are_scored_alike
from samrpo.analysis.figures.curves import Outcomes
from samrpo.analysis.figures.plot import LINE_PIXELS, Plot, Spec, finite, label_lines, layer, quantity, width_of
from samrpo.analysis.figures.series import COLOUR, Series, params_of
from samrpo.analysis.measures import Measure, scores_of
from samrpo.analysis.statistics import Estimate, mean_of
from samrpo.analysis.sweeps import Setting
from samrpo.analysis.tables.table import estimate_record, interval, interval_text
from samrpo.text import join_sentences

MOST_PLOTS = 3
LEAST_SHARE = 0.25
"""A further objective gets a plot if the settings spread over at least this share of the widest spread."""
LEAST_HEIGHT = 220
LABEL_PIXELS = LINE_PIXELS + 1
LEADER_PIXELS = 14
OVERLAP = "Bars of different settings share their problems, so overlap does not rule out a difference."

Means = Mapping[Series, Estimate]


def trade_off_plots(series: Sequence[Series], outcomes: Outcomes) -> list[Plot]:
    """Plot the first outcome against each other in which the settings differ much, the most different first."""
    means = {measure: final_means(series, measure, benchmarks) for measure, benchmarks in outcomes.items()}
    first, *others = means
    shared = {measure: [one for one in means[first] if one in means[measure]] for measure in others}
    spreads = {other: _spread([means[other][one].mean for one in shared[other]]) for other in others if shared[other]}
    ranked = sorted(spreads, key=lambda measure: -spreads[measure])
    wide = [measure for measure in ranked if spreads[measure] > LEAST_SHARE * spreads[ranked[0]]]
    return [TradeOff(shared[other], other, first, means).plot() for other in wide[:MOST_PLOTS]]


def final_means(series: Sequence[Series], measure: Measure, benchmarks: Sequence[str]) -> Means:
    scores = {one: scores_of(one.runs, measure, benchmarks) for one in series}
    return {one: mean_of(own) for one, own in scores.items() if own}


def _spread(means: Sequence[float]) -> float:
    """Return the range of the means, as a share of their size."""
    return float(np.ptp(means) / (np.abs(means).max() or 1))


@dataclass(frozen=True)
class TradeOff:
    series: Sequence[Series]
    x: Measure
    y: Measure
    means: Mapping[Measure, Means]

    def plot(self) -> Plot:
        values = [self._value(one) for one in self.series]
        lines = [value["lines"] for value in values]
        height = max(LEAST_HEIGHT, LABEL_PIXELS * sum(map(len, lines)))

        ends = [value[key] for value in values for key in ("y", "yLow", "yHigh") if value[key] is not None]
        margin = 0.05 * (np.ptp(ends) or 1)
        domain = [min(ends) - margin, max(ends) + margin]
        pixels = np.interp([value["y"] for value in values], domain, [0, height])
        places = _apart(pixels, np.array([LABEL_PIXELS * len(own) for own in lines]), height)
        for value, place in zip(values, np.interp(places, [0, height], domain).tolist(), strict=True):
            value["labelAt"] = place

        records = [
            {"setting": one.label, "measure": measure.name, **estimate_record(self.means[measure][one], measure)}
            for one in self.series
            for measure in (self.x, self.y)
        ]
        labels_width = LEADER_PIXELS + width_of([line for own in lines for line in own]) - 20
        layers = self._layers(domain)
        params = params_of(self.series) | {"xTitle": label_lines(self.x.name), "yTitle": label_lines(self.y.name)}
        return Plot([""], values, layers, records, self._note, height, labels_width, params=params)

    def _value(self, one: Series) -> dict[str, Any]:
        value: dict[str, Any] = {"panel": 0, "setting": self.series.index(one), "lines": label_lines(one.label)}
        texts = []
        for axis, measure in (("y", self.y), ("x", self.x)):
            estimate = self.means[measure][one]
            low, high = interval(estimate, measure)
            value |= {axis: estimate.mean, f"{axis}Low": finite(low), f"{axis}High": finite(high)}
            texts.append(f"{measure.name} {interval_text(estimate, measure)}")
        return value | {"text": "\n".join(texts)}

    def _layers(self, domain: Sequence[float]) -> list[Spec]:
        x = quantity("x", {"signal": "xTitle"}, scale={"zero": False, "padding": 8})
        y = quantity("y", {"signal": "yTitle"}, scale={"domain": domain, "nice": False})
        across = {"x": x | {"field": "xLow"}, "x2": {"field": "xHigh"}, "y": y}
        up = {"x": x, "y": y | {"field": "yLow"}, "y2": {"field": "yHigh"}}
        leader = {"x": x, "y": y, "x2": {"value": "width"}, "y2": {"field": "labelAt"}}
        label = {"x": {"value": "width"}, "y": y | {"field": "labelAt"}}
        centred = {"expr": f"{LINE_PIXELS} * (1 - length(datum.lines)) / 2"}
        return [
            layer("rule", encoding=leader, stroke=COLOUR, strokeDash=[1, 2], strokeWidth=0.6, opacity=0.7),
            layer("rule", encoding=across, stroke=COLOUR, opacity=0.7),
            layer("rule", encoding=up, stroke=COLOUR, opacity=0.7),
            layer("point", encoding={"x": x, "y": y}, fill=COLOUR, size=50),
            layer("point", encoding=label, fill=COLOUR, size=30, shape="square", xOffset=5),
            layer("text", encoding=label | {"text": {"field": "lines"}}, align="left", dx=LEADER_PIXELS, dy=centred),
        ]

    @property
    def _note(self) -> str:
        estimates = [self.means[measure][one] for one in self.series for measure in (self.x, self.y)]
        known = all(estimate.seed_variance_known for estimate in estimates)
        held_out = all(estimate.problems for estimate in estimates)
        first, *others = [Setting(one.label, one.runs) for one in self.series]
        unlike = [m.name for m in (self.x, self.y) if not all(are_scored_alike(first, other, m) for other in others)]
        return join_sentences(
            [
                f"Bars are 95% intervals that count {'both seeds and problems' if held_out else 'seeds alone'}.",
                "" if known else "With one seed, seed variance is unknown, and a bar leaves it out.",
                OVERLAP if held_out else "",
                "Dotted lines lead to the labels.",
                f"Settings differ in how they score {' and '.join(unlike)}." if unlike else "",
            ]
        )


def _apart(wanted: Floats, sizes: Floats, room: float) -> Floats:
    """Return the middles of labels that keep their order, do not overlap, and are as near as can be to `wanted`."""
    order = np.argsort(wanted, kind="stable")
    stacked = np.cumsum(sizes[order]) - sizes[order] / 2
    gaps_below = isotonic_regression(wanted[order] - stacked).x.clip(0, room - sizes.sum())
    return np.asarray(stacked + gaps_below)[np.argsort(order)]
