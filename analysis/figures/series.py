"""Gives each setting one colour and one dash pattern, for all the figures of a report."""

import colorsys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from samrpo.analysis.figures.plot import INK
from samrpo.analysis.run import Run
from samrpo.analysis.sweeps import Setting, Sweep
from samrpo.text import printable

COLOURS = (
    *("#d55e00", "#cc79a7", "#56b4e9", "#e69f00", "#9c6644", "#d81b60", "#8c8c8c"),
    *("#a05cf0", "#8a8a00", "#f58f7c", "#c9b27c", "#b3261e", "#e05ce0", "#9fb0d8"),
)
"""They show on white and on black, and none is in `RAMP`. The first ones differ most, to colour-blind readers too."""
RAMP = ((0x58, 0x48, 0xC0), (0x27, 0x80, 0xB8), (0x1F, 0xA1, 0x87), (0x86, 0xC8, 0x3C))
"""SA-MRPO's colours, from a low gamma to a high one."""
DASHES = ((1, 0), (7, 2), (7, 2, 1.5, 2), (1.5, 2), (4, 2), (11, 3))
GOLDEN_ANGLE = 0.382
COLOUR = {"expr": "colours[datum.setting]"}
"""A mark's colour in a plot that has `params_of` its series."""


@dataclass(frozen=True)
class Style:
    colour: str
    dash: Sequence[float]


@dataclass(frozen=True, eq=False)
class Series:
    """One setting, as the figures draw it."""

    label: str
    runs: Sequence[Run]
    """They differ only by seed."""
    style: Style

    @property
    def first(self) -> Run:
        return self.runs[0]


Styles = Mapping[str, Style]
"""By label."""


def series_of(settings: Sequence[Setting], styles: Styles) -> list[Series]:
    """Return a series for each setting's complete runs. If the numbers of seeds differ, the labels give them."""
    complete = [setting for setting in settings if setting.complete]
    seed_counts = {len(setting.complete) for setting in complete if setting.first.steps}
    series = []
    for setting in complete:
        suffix = f" (n={len(setting.complete)})" if len(seed_counts) > 1 else ""
        series.append(Series(setting.label + suffix, setting.complete, styles[setting.label]))
    return series


def params_of(series: Sequence[Series]) -> dict[str, Any]:
    """Return the parameters in which a plot looks up a `setting`."""
    return {
        "labels": [printable(one.label) for one in series],
        "colours": [one.style.colour for one in series],
        "dashes": [one.style.dash for one in series],
    }


def styles_of(sweeps: Sequence[Sweep]) -> Styles:
    """Draw plain GDPO in ink and the gamma grid on a ramp. Give the others colours that differ within each sweep."""
    grid = {setting.label: setting.first.gamma or 0 for sweep in sweeps for setting in gamma_grid(sweep)}
    places = np.linspace(0, 1, len(grid)) if len(grid) > 1 else [0.5] * len(grid)
    styles = {"gdpo": Style(INK, DASHES[0])}
    for number, (label, place) in enumerate(zip(sorted(grid, key=grid.__getitem__), places, strict=True), start=1):
        styles[label] = Style(_on_ramp(place), DASHES[number % len(DASHES)])

    sweeps_labels = [[setting.label for setting in sweep.settings] for sweep in sweeps]
    for label, _ in Counter(label for labels in sweeps_labels for label in labels).most_common():
        beside = {other for labels in sweeps_labels if label in labels for other in labels}
        taken = [styles[other] for other in beside if other in styles]
        styles.setdefault(label, next(style for style in _other_styles() if style not in taken))
    return styles


def gamma_grid(sweep: Sweep) -> list[Setting]:
    """Return the settings of plain SA-MRPO under one set of conditions, in which each gamma appears once."""
    plain = [setting for setting in sweep.settings if setting.first.is_plain("sa_mrpo")]
    simplest = min(plain, key=lambda setting: len(setting.label), default=None)
    return [setting for setting in plain if simplest and setting.first.conditions == simplest.first.conditions]


def _on_ramp(place: float) -> str:
    stops = np.linspace(0, 1, len(RAMP))
    return _hex([np.interp(place, stops, channel) for channel in zip(*RAMP, strict=True)])


def _other_styles() -> Iterator[Style]:
    """Yield `COLOURS`, and then ever more hues."""
    for number in count():
        generated = [255 * channel for channel in colorsys.hls_to_rgb(number * GOLDEN_ANGLE % 1, 0.5, 0.55)]
        colour = COLOURS[number] if number < len(COLOURS) else _hex(generated)
        yield Style(colour, DASHES[-1 - number % len(DASHES)])


def _hex(channels: Sequence[float]) -> str:
    return f"#{bytes(round(channel) for channel in channels).hex()}"
