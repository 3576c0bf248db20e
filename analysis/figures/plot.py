"""`Plot`: panels that share their marks, as a Vega-Lite spec for any width.

Text from users is only ever a value in the data or in a parameter, and never part of an expression or a field's name.
"""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, Literal

from samrpo.text import printable

Spec = dict[str, Any]

INK = "currentColor"
"""Black on paper, and the text's colour on the page, which follows dark mode."""
FONT_PIXELS = 11
LINE_PIXELS = 13
CHARACTER_PIXELS = 5.6
LABEL_CHARACTERS = 26
NAME_CHARACTERS = 72
NARROWEST_BESIDE_ROWS = 72
WIDEST_PANEL = 480
SPACING = 20
AXIS_PIXELS = 46
CONFIG: Spec = {
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",
    "aria": False,
    "numberFormat": ".6~r",  # Left to Vega, the only tick of a flat line at 0.7 would say 1.
    "view": {"stroke": None},
    "text": {"color": INK, "fontSize": FONT_PIXELS, "lineHeight": LINE_PIXELS},
    "rule": {"color": INK},
    "point": {"filled": True, "opacity": 1},
    "line": {"strokeWidth": 1.6, "strokeJoin": "round"},
    "style": {
        "guide-label": {"fill": INK, "fontSize": FONT_PIXELS, "lineHeight": LINE_PIXELS},
        # A PDF with a second font, such as a bold one, has other bytes each time.
        "guide-title": {"fill": INK, "fontSize": FONT_PIXELS, "fontWeight": "normal"},
    },
    "axis": {"domainColor": INK, "tickColor": INK, "gridColor": INK, "gridOpacity": 0.1, "labelLimit": 0},
    "axisX": {"tickCount": 4, "labelFlush": False, "labelSeparation": 4},
    "axisY": {"tickCount": 5, "labelFlush": True},
    "header": {"labelFontSize": FONT_PIXELS + 1, "labelLimit": 0, "labelPadding": 6, "labelLineHeight": LINE_PIXELS},
    "legend": {"orient": "bottom", "title": None, "labelLimit": 0, "offset": 8, "clipHeight": FONT_PIXELS},
}


@dataclass(frozen=True)
class Plot:
    titles: Sequence[str]
    """One for each panel."""
    values: Sequence[Mapping[str, Any]]
    """The data. Each has the number of its `panel`. It may have that of its `setting`, and a `text` to point at."""
    layers: Sequence[Spec]
    """The marks of every panel."""
    records: Sequence[Mapping[str, Any]]
    """The figures behind it, for its CSV."""
    note: str = ""
    height: float = 150
    labels_width: float = 0
    """The room that labels take beside the panels."""
    narrowest: float = 140
    """A panel's least width, below which the panels wrap."""
    own_axes: Sequence[Literal["x", "y"]] = ("x", "y")
    """Those that each panel has for itself. The others are shared."""
    transforms: Sequence[Spec] = ()
    params: Mapping[str, Any] = field(default_factory=dict)

    def layout(self, width: float) -> tuple[int, int]:
        """Return the number of columns and the panels' width that fill `width`, with the rows about equally full."""
        room = width - self.labels_width
        gap = SPACING + AXIS_PIXELS if "y" in self.own_axes else SPACING
        most_columns = max(1, int(room // (self.narrowest + gap)))
        rows = math.ceil(len(self.titles) / most_columns)
        columns = math.ceil(len(self.titles) / rows)
        return columns, int(min(room / columns - gap, WIDEST_PANEL))

    def spec(self, width: float) -> Spec:
        columns, panel_width = self.layout(width)
        characters = min(LABEL_CHARACTERS, int((self.narrowest + SPACING) / CHARACTER_PIXELS) - 1)
        titles = [label_lines(title, characters) for title in self.titles]
        params = {"titles": titles, "names": [printable(title) for title in self.titles], **self.params}
        header = {"title": None, "labelExpr": "titles[datum.value]", "labels": any(self.titles)}
        return {
            "data": {"values": self.values},
            "params": [{"name": name, "value": value} for name, value in params.items()],
            "transform": self.transforms,
            "facet": {"field": "panel", "type": "ordinal", "header": header},
            "columns": columns,
            "spacing": SPACING,
            "spec": {"width": panel_width, "height": self.height, "layer": self.layers},
            "resolve": {"scale": dict.fromkeys(self.own_axes, "independent")},
            "config": CONFIG,
        }


class Rows:
    """Labelled rows down the left of the panels. A label that wraps gets more room."""

    def __init__(self, labels: Sequence[str], padding: float = 5) -> None:
        self.lines = [label_lines(label) for label in labels]
        self.edges = [0, *accumulate(LINE_PIXELS * len(lines) + padding for lines in self.lines)]
        """In pixels from the top."""
        self.places = [(top + bottom) / 2 for top, bottom in pairwise(self.edges)]
        self.height = self.edges[-1]

    def y(self, name: str = "place") -> Spec:
        """Return the encoding of a field that holds places."""
        label = "rowLabels[indexof(rowPlaces, datum.value)]"
        axis = {
            "values": self.places,
            "tickCount": len(self.places),
            "labelExpr": label,
            "labelOffset": {"expr": f"{LINE_PIXELS} * (1 - length({label})) / 2"},
            "labelOverlap": False,
            "ticks": False,
            "domain": False,
            "labelPadding": 6,
        }
        return quantity(name, axis=axis, scale={"domain": [self.height, 0], "nice": False})

    def plot(self, titles: Sequence[str], **fields: Any) -> Plot:
        """Return a plot whose panels share these rows. `fields` are its other fields."""
        params = {"rowLabels": self.lines, "rowPlaces": self.places, **fields.pop("params", {})}
        width = width_of([line for lines in self.lines for line in lines])
        fields |= {"height": self.height, "labels_width": width, "narrowest": NARROWEST_BESIDE_ROWS}
        return Plot(titles, own_axes=["x"], params=params, **fields)


def quantity(name: str, title: str | Spec | None = None, **options: Any) -> Spec:
    """Return the encoding of a numeric field, on a scale that need not start at 0."""
    return {"field": name, "type": "quantitative", "title": title, "scale": {"zero": False}, **options}


def layer(mark: str, where: str = "true", encoding: Spec | None = None, **properties: Any) -> Spec:
    """Return a layer with a mark for each datum that meets the expression `where`."""
    return {"transform": [{"filter": where}], "mark": {"type": mark, **properties}, "encoding": encoding or {}}


def label_lines(text: str, width: int = LABEL_CHARACTERS) -> list[str]:
    """Wrap a label between words or after a separator. A very long word loses its middle: keys differ at their ends."""
    half = NAME_CHARACTERS // 2
    words = [word if len(word) <= NAME_CHARACTERS else f"{word[:half]}…{word[-half:]}" for word in text.split()]
    lines = textwrap.wrap(printable(" ".join(words)), width, break_long_words=False, break_on_hyphens=False)
    return [part for line in lines for part in _split_word(line, width)] or [""]


def _split_word(line: str, width: int) -> list[str]:
    """Split a line that is one long word at its last separator that fits, or else at the width."""
    if len(line) <= width:
        return [line]
    end = max(line.rfind(separator, 0, width) for separator in ":/=,_") + 1 or width
    return [line[:end], *_split_word(line[end:], width)]


def width_of(lines: Sequence[str]) -> float:
    """Estimate the pixels that the longest line takes, with a margin."""
    return CHARACTER_PIXELS * max(map(len, lines), default=0) + 12


def finite(value: float) -> float | None:
    """Return a number as JSON can hold it."""
    return float(value) if math.isfinite(value) else None
