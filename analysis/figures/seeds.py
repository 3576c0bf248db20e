"""Plots each seed's final score: a row for each setting, and a panel for each outcome."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from samrpo.analysis.figures.curves import Outcomes
from samrpo.analysis.figures.plot import INK, Plot, Rows, finite, layer, quantity
from samrpo.analysis.figures.series import COLOUR, Series, params_of
from samrpo.analysis.measures import scores_of
from samrpo.analysis.statistics import mean_of, seed_means

NOTE = "A point is one seed's final score, and a bar is their mean."
SPREAD_PIXELS = 6


def seeds_plot(series: Sequence[Series], outcomes: Outcomes) -> Plot:
    rows = Rows([one.label for one in series], padding=8)
    values: list[dict[str, Any]] = []
    records = []
    for panel, (measure, benchmarks) in enumerate(outcomes.items()):
        for number, (one, place) in enumerate(zip(series, rows.places, strict=True)):
            scores = scores_of(one.runs, measure, benchmarks)
            if not scores:
                continue
            own = {"panel": panel, "setting": number}
            mean = mean_of(scores).mean
            values.append(own | {"place": place, "score": finite(mean), "text": f"mean {mean:.{measure.digits}f}"})

            # Each seed has its own height, so that equal scores do not hide one another.
            heights = place + np.linspace(-SPREAD_PIXELS, SPREAD_PIXELS, len(scores.seeds) + 2)[1:-1]
            for seed, score, height in zip(scores.seeds, seed_means(scores), heights.tolist(), strict=True):
                text = f"{score:.{measure.digits}f}"
                values.append(own | {"place": height, "score": finite(score), "seed": seed, "text": text})
                records.append({"setting": one.label, "measure": measure.name, "seed": seed, "score": score})

    encoding = {"x": quantity("score", scale={"zero": False, "padding": 6}), "y": rows.y()}
    layers = [
        layer("point", "isValid(datum.seed)", encoding, fill=COLOUR, opacity=0.7, size=24),
        layer("point", "!isValid(datum.seed)", encoding, shape="M0,-1V1", stroke=INK, strokeWidth=1.2, size=260),
    ]
    titles = [measure.name for measure in outcomes]
    return rows.plot(titles, values=values, layers=layers, records=records, note=NOTE, params=params_of(series))
