"""Plots the front that `samrpo pick` explored: the outcome against each other score, for models and their blends."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from samrpo.analysis.figures.chart import Chart
from samrpo.analysis.figures.plot import INK, Plot, finite, label_lines, layer, quantity
from samrpo.runs.goal import Goal

MOST_WITHOUT_FLOORS = 3
PICKED = "#d55e00"
COLOURS = {"stored model": INK, "blend": "#56b4e9", "picked": PICKED}
NOTE = (
    "Points are means over the problems that chose. Bars are 95% intervals over the other problems. "
    "A dashed line is a floor."
)

Point = Mapping[str, float]
"""A mean for each objective and metric."""


@dataclass(frozen=True)
class Front:
    goal: Goal
    models: Mapping[str, Point]
    """By letter."""
    blends: Sequence[Point]
    picked: Mapping[str, Mapping[str, float]]
    """The `mean`, `low` and `high` of each of the picked model's scores."""

    @property
    def others(self) -> list[str]:
        """The scores to plot the outcome against: those with floors, or else a few others."""
        floored = [name for name in self.goal.floors if name != self.goal.maximize]
        free = [name for name in self.picked if name != self.goal.maximize]
        return floored or free[:MOST_WITHOUT_FLOORS]

    def chart(self) -> Chart:
        values = [value for panel, name in enumerate(self.others) for value in self._values(panel, name)]
        x = quantity("x", scale={"zero": False, "padding": 12})
        y = quantity("y", {"signal": "yTitle"}, scale={"zero": False, "padding": 12})
        point = {"x": x, "y": y}
        kinds = {"domain": list(COLOURS), "range": list(COLOURS.values())}
        colour = {"field": "kind", "scale": kinds}
        layers = [
            layer("rule", "isValid(datum.floor)", {"x": x | {"field": "floor"}}, strokeDash=[4, 3]),
            layer("rule", "datum.xs", point | {"x": x | {"field": "xs[0]"}, "x2": {"field": "xs[1]"}}, stroke=PICKED),
            layer("rule", "datum.ys", point | {"y": y | {"field": "ys[0]"}, "y2": {"field": "ys[1]"}}, stroke=PICKED),
            layer("point", "datum.kind", point | {"fill": colour}, size=50),
            layer("text", "datum.letter", point | {"text": {"field": "letter"}}, dx=8, dy=-8),
        ]
        titles = [f"against {name}" for name in self.others]
        params = {"yTitle": label_lines(self.goal.maximize)}
        plot = Plot(titles, values, layers, records=values, height=240, params=params)
        return Chart("front", f"The models and blends that were tried for {self.goal}.", plot, NOTE)

    def _values(self, panel: int, x_name: str) -> Iterator[dict[str, Any]]:
        y_name = self.goal.maximize
        yield {"panel": panel, "floor": self.goal.floors.get(x_name)}
        for letter, point in [*self.models.items(), *(("", blend) for blend in self.blends)]:
            if x_name in point and y_name in point:
                kind = "stored model" if letter else "blend"
                yield {"panel": panel, "kind": kind, "letter": letter, "x": point[x_name], "y": point[y_name]}

        if x_name in self.picked and y_name in self.picked:
            picked: dict[str, Any] = {"panel": panel, "kind": "picked"}
            for axis, score in (("x", self.picked[x_name]), ("y", self.picked[y_name])):
                picked |= {axis: score["mean"], f"{axis}s": [finite(score["low"]), finite(score["high"])]}
            yield picked
