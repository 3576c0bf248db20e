"""A heat map of an objective's parts: a row for each part, steps across, and a panel for each setting.

Most batches lack most parts, and have the others on a prompt or two. So a cell pools seeds and neighbouring steps.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pandas as pd

from samrpo.analysis.figures.plot import Plot, Rows, layer, quantity
from samrpo.analysis.figures.series import Series
from samrpo.analysis.run import Run
from samrpo.text import join_sentences

MOST_SETTINGS = 8
MOST_ROWS = 40
MOST_CELLS = 20
FEWEST_CELLS = 5
BATCHES_IN_A_CELL = 4
SCHEMES = {"reward": "viridis", "weight": "plasma"}
SCALE_LABELS = {"reward": "training reward", "weight": "effective weight"}


@dataclass(frozen=True)
class HeatMap:
    objective: str
    series: Sequence[Series]
    """The settings in which training scored some of the objective's parts."""
    without_parts: int
    """How many other settings trained."""

    @classmethod
    def of_each_objective(cls, series: Sequence[Series]) -> list[Self]:
        trained = [one for one in series if one.first.steps]
        scored: dict[str, list[Series]] = defaultdict(list)
        for one in trained:
            for name, entry in one.first.config["task"]["objectives"].items():
                if entry.get("parts") and not _logged(one.runs, "reward", name).empty:
                    scored[name].append(one)
        return [cls(name, own, len(trained) - len(own)) for name, own in scored.items()]

    @cached_property
    def rewards(self) -> Mapping[Series, pd.DataFrame]:
        return {one: _logged(one.runs, "reward", self.objective) for one in self.series}

    @cached_property
    def ranked(self) -> list[str]:
        """The parts' keys, from the lowest mean reward to the highest."""
        means = pd.concat(self.rewards.values()).mean()
        return list(means.sort_index().sort_values(kind="stable").index)

    @cached_property
    def keys(self) -> list[str]:
        return self.ranked[:: math.ceil(len(self.ranked) / MOST_ROWS)]

    @cached_property
    def window(self) -> int:
        """The steps in a cell: enough that a typical part's holds a few batches, while change still shows."""
        steps = max(one.first.steps for one in self.series)
        batches_per_step = min(logged.count().median() / one.first.steps for one, logged in self.rewards.items())
        steady = min(math.ceil(BATCHES_IN_A_CELL / batches_per_step), steps // FEWEST_CELLS)
        return max(steady, math.ceil(steps / MOST_CELLS))

    def plot(self, kind: str) -> Plot | None:
        """Plot each `reward`, or each `weight` of the settings in which one moves. Return None if there are none."""
        series = [one for one in self.series if kind == "reward" or self._weights_move(one)]
        if not series:
            return None
        shown = series[:MOST_SETTINGS]
        rows = Rows(self.keys, padding=1)

        values = []
        records = []
        for panel, one in enumerate(shown):
            for cell in self._cells(_logged(one.runs, kind, self.objective)):
                records.append({"setting": one.label, **cell})
                row = self.keys.index(cell["part"])
                top, bottom = rows.edges[row : row + 2]
                text = f"{cell['part']}\nsteps {cell['first_step']} to {cell['last_step']}: {cell['mean']:.3g}"
                steps = {"after": cell["first_step"] - 1, "until": cell["last_step"]}
                values.append(
                    {"panel": panel, "top": top, "bottom": bottom, "mean": cell["mean"], "text": text} | steps
                )

        legend = {"title": SCALE_LABELS[kind], "gradientLength": 150}
        encoding = {
            "x": quantity("after", "step", scale={"nice": False}, axis={"format": "d", "tickMinStep": 1}),
            "x2": {"field": "until"},
            "y": rows.y("top"),
            "y2": {"field": "bottom"},
            "color": quantity("mean", scale={"scheme": SCHEMES[kind]}, legend=legend),
        }
        layers = [layer("rect", encoding=encoding)]
        note = self._note(shown, len(series) - len(shown))
        return rows.plot([one.label for one in shown], values=values, layers=layers, records=records, note=note)

    def _weights_move(self, series: Series) -> bool:
        by_seed = [_logged([run], "weight", self.objective) for run in series.runs]
        return any((weights.min() < weights.max()).any() for weights in by_seed)

    def _cells(self, logged: pd.DataFrame) -> Iterator[dict[str, Any]]:
        """Yield each part's mean over each window of steps in which some batch had it."""
        steps = logged.index.max()
        count = max(1, round(steps / self.window))
        windows = (logged.index - 1) * count // steps  # They share any remainder, so that the last is no sliver.
        for _, rows in logged.reindex(columns=self.keys).groupby(windows):
            span = {"first_step": int(rows.index.min()), "last_step": int(rows.index.max())}
            for key, mean in rows.mean().dropna().items():
                yield {"part": key, **span, "mean": round(mean, 4)}

    def _note(self, shown: Sequence[Series], hidden: int) -> str:
        counts = {len(one.runs) for one in shown}
        seeds = f"{max(counts)} seed(s)" if len(counts) == 1 else "n seeds"
        steps = f"about {self.window} steps" if self.window > 1 else "one step"
        is_thinned = len(self.keys) < len(self.ranked)
        return join_sentences(
            [
                f"A row for each part of {self.objective} that training scored, lowest mean reward first.",
                f"{len(self.keys)} of the {len(self.ranked)} are drawn, evenly spaced." if is_thinned else "",
                f"A cell is the mean of the batches that had the part, over {steps} and {seeds}; blank if none did.",
                "A batch may have a part on a single prompt.",
                "Weights that never move are not drawn." if len(shown) + hidden < len(self.series) else "",
                f"{self.without_parts} setting(s) trained without these parts." if self.without_parts else "",
                f"{hidden} more setting(s) do not fit: choose with samrpo report --where." if hidden else "",
            ]
        )


def _logged(runs: Sequence[Run], kind: str, objective: str) -> pd.DataFrame:
    """Return a row for each seed's step, and a column for each part that training scored."""
    keys = sorted({key for run in runs for key in run.parts.get(f"reward/{objective}", ())})
    columns = [f"{kind}/{objective}/{key}" for key in keys]
    logged = pd.concat([run.metrics.reindex(columns=columns) for run in runs])
    return logged.set_axis(keys, axis="columns").dropna(axis="columns", how="all")
