"""Plots the front that `samrpo pick` explored: the outcome against each other score, for models and their blends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from samrpo.analysis.figures.chart import Chart, blank_figure
from samrpo.analysis.figures.panels import ONE_PANEL_INCHES, PAGE_INCHES, Wrapping, wrap_label
from samrpo.runs.goal import Goal

MOST_ACROSS = 3
MOST_WITHOUT_FLOORS = 3
ROW_INCHES = 3.0
NOTE = "Points are means over the problems that chose. Bars are 95% intervals over the other problems."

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
        return Chart("front", f"The models and blends that were tried for {self.goal}.", self._draw, NOTE)

    def _draw(self) -> Figure:
        wrapping = Wrapping(len(self.others), MOST_ACROSS)
        width = ONE_PANEL_INCHES if len(self.others) == 1 else PAGE_INCHES
        figure = blank_figure(width, ROW_INCHES * wrapping.bands)
        (panels,) = wrapping.grid(figure)
        for axes, name in zip(panels, self.others, strict=True):
            self._draw_panel(axes, name, self.goal.maximize)
        panels[0].legend()
        return figure

    def _draw_panel(self, axes: Axes, x_name: str, y_name: str) -> None:
        def places(points: Sequence[Point]) -> list[tuple[float, float]]:
            return [(point[x_name], point[y_name]) for point in points if x_name in point and y_name in point]

        for label, points, style in (("stored model", [*self.models.values()], "ks"), ("blend", self.blends, "C0o")):
            if places(points):
                axes.plot(*zip(*places(points), strict=True), style, label=label)
        for letter, point in self.models.items():
            for place in places([point]):
                axes.annotate(letter, place, xytext=(3, 3), textcoords="offset points")
        if x_name in self.goal.floors:
            axes.axvline(self.goal.floors[x_name], color="0.5", linestyle="--", label="floor")

        if x_name in self.picked and y_name in self.picked:
            x = self.picked[x_name]
            y = self.picked[y_name]
            axes.plot([x["low"], x["high"]], [y["mean"]] * 2, "C3", linewidth=0.7)
            axes.plot([x["mean"]] * 2, [y["low"], y["high"]], "C3", linewidth=0.7)
            axes.plot(x["mean"], y["mean"], "C3*", markersize=9, label="picked")
        axes.set(xlabel=wrap_label(x_name), ylabel=wrap_label(y_name))
