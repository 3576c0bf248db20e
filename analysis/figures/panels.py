"""Lays out a grid of panels with a legend below it. A figure with many settings stacks several grids."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

from samrpo.analysis.figures.chart import blank_figure
from samrpo.analysis.figures.series import Panel

PAGE_INCHES = 7.0
NARROWEST_PANEL_INCHES = 1.7
LEGEND_CHARACTERS_PER_INCH = 15
LEGEND_KEY_CHARACTERS = 9
LEGEND_LINE_INCHES = 0.16

Grid = Any
"""Rows x columns of axes."""


def panel_grids(
    parts: Sequence[Panel], rows: int, columns: int, row_inches: float, dashes: bool = True, shared: bool = True
) -> tuple[Figure, list[Grid]]:
    """Return a figure with a grid for each part. With `shared`, matching panels of the grids share their scales."""
    width = max(PAGE_INCHES if columns > 1 else 4.6, NARROWEST_PANEL_INCHES * columns)
    legends = [_legend_layout(part, width) for part in parts]
    heights = [rows * row_inches + 0.5 + LEGEND_LINE_INCHES * lines for _, _, lines in legends]
    figure = blank_figure(width, sum(heights))
    frames: Sequence[SubFigure] = list(figure.subfigures(len(parts), squeeze=False, height_ratios=heights).flat)
    grids = [frame.subplots(rows, columns, squeeze=False) for frame in frames]
    for frame, part, (labels, across, _) in zip(frames, parts, legends, strict=True):
        keys = [Line2D([], [], **(one.style if dashes else one.style | {"linestyle": ""})) for one in part]
        frame.legend(keys, labels, loc="outside lower center", ncols=across, handlelength=None if dashes else 1)
    for grid in grids[1:] if shared else ():
        for axes, first in zip(grid.flat, grids[0].flat, strict=True):
            axes.sharex(first)
            axes.sharey(first)
    return figure, grids


def wrap_label(text: str, width: int = 26) -> str:
    return textwrap.fill(text, width, break_on_hyphens=False)


def _legend_layout(series: Panel, inches: float) -> tuple[list[str], int, int]:
    """Return the legend's wrapped labels, its number of columns, and its height in lines."""
    room = int(inches * LEGEND_CHARACTERS_PER_INCH)
    labels = [wrap_label(one.label, room - LEGEND_KEY_CHARACTERS) for one in series]
    rows = math.ceil(len(labels) / max(1, room // (max(map(len, labels)) + LEGEND_KEY_CHARACTERS)))
    return labels, math.ceil(len(labels) / rows), rows + sum(label.count("\n") for label in labels)
