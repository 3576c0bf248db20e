"""Figures, each defined once in Vega-Lite: the page draws them in the browser, and `render` as PDF and PNG."""

from samrpo.analysis.figures.chart import Chart, render
from samrpo.analysis.figures.selection import draw_curves, figures_of

__all__ = ["Chart", "draw_curves", "figures_of", "render"]
