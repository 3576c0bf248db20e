"""Plots metrics against the training step: a line for each setting, and a band for the spread over its seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from samrpo.analysis.figures.chart import join_sentences
from samrpo.analysis.figures.panels import panel_grids, wrap_label
from samrpo.analysis.figures.series import Panel, Series
from samrpo.analysis.measures import own_measures

STEPS_PER_SMOOTHED_STEP = 12
MARKERS_ON_A_LINE = 5


@dataclass(frozen=True)
class Curves:
    parts: Sequence[Panel]
    """Each part is drawn in its own grid of panels."""
    rows: Mapping[str, Mapping[str, str]]
    """Maps each row's axis label to its panels, as metric: title."""

    @classmethod
    def of_objectives(cls, parts: Sequence[Panel], kinds: Mapping[str, str]) -> Self:
        """Lay out a column for each objective, and a row for each logged kind of metric. `kinds` gives their labels."""
        series = [one for part in parts for one in part]
        names = dict.fromkeys(name for one in series for name in one.runs[0].config["task"]["objectives"])
        rows = {label: {f"{kind}/{name}": name for name in names} for kind, label in kinds.items()}
        logged = {metric for one in series for metric in one.runs[0].metrics.dropna(axis="columns", how="all")}
        return cls(parts, {label: row for label, row in rows.items() if logged & row.keys()})

    @property
    def series(self) -> list[Series]:
        return [one for part in self.parts for one in part]

    @property
    def window(self) -> int:
        """The moving average's length in steps: odd, so that it has a centre, and scaled to the shortest run."""
        return min(one.runs[0].steps for one in self.series) // STEPS_PER_SMOOTHED_STEP // 2 * 2 + 1

    @property
    def note(self) -> str:
        fewest, most = (extreme(len(one.runs) for one in self.series) for extreme in (min, max))
        bands = f"Mean of {most if fewest == most else 'n'} seeds; bands are ± one standard deviation over seeds."
        smoothing = f"Moving average of {self.window} steps." if self.window > 1 else ""
        return join_sentences([bands if most > 1 else "One seed.", smoothing])

    def draw(self) -> Figure:
        columns = max(map(len, self.rows.values()))
        row_inches = 1.9 if len(self.rows) == len(self.parts) == 1 else 1.55
        # One method's weights can be ten times another's.
        shared = not any(metric.startswith("weight/") for row in self.rows.values() for metric in row)
        figure, grids = panel_grids(self.parts, len(self.rows), columns, row_inches, shared=shared)
        for grid, series in zip(grids, self.parts, strict=True):
            for panels, (axis_label, row) in zip(grid, self.rows.items(), strict=True):
                panels[0].set_ylabel(axis_label)
                for axes, (metric, title), top in zip(panels, row.items(), grid[0], strict=True):
                    self._draw_panel(axes, series, metric)
                    top.set_title(wrap_label(title), y=1)
            for axes in grid[-1]:
                axes.set_xlabel("step")
        return figure

    def _by_seed(self, series: Series, metric: str) -> pd.DataFrame:
        return pd.DataFrame({run.seed: run.metrics[metric] for run in series.runs if metric in run.metrics})

    def _bounds(self, series: Series, metric: str) -> tuple[float | None, float | None]:
        return next((m.bounds for m in own_measures(*series.runs) if m.column == metric), (None, None))

    def _draw_panel(self, axes: Axes, series: Panel, metric: str) -> None:
        for n, one in enumerate(series):
            by_seed = self._by_seed(one, metric)
            if by_seed.isna().all(axis=None):
                continue
            smoothed = by_seed.rolling(self.window, center=True, min_periods=1).mean()
            steps, mean, spread = smoothed.index.to_numpy(), smoothed.mean(axis=1), smoothed.std(axis=1)
            # Staggered markers tell apart lines that lie on one another.
            every = max(1, len(steps) // MARKERS_ON_A_LINE)
            axes.plot(steps, mean.to_numpy(), markevery=(n * every // len(series), every), **one.style)
            if len(one.runs) > 1:
                low, high = ((mean + side * spread).clip(*self._bounds(one, metric)) for side in (-1, 1))
                axes.fill_between(steps, low, high, color=one.style["color"], alpha=0.12, lw=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        axes.locator_params(axis="y", nbins=6)
        if not axes.lines:
            axes.text(0.5, 0.5, "does not apply", ha="center", color="0.4", transform=axes.transAxes)
            axes.grid(False)
            axes.tick_params(left=False, bottom=False, labelleft=False, labelbottom=False)
