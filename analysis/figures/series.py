"""Gives each setting one line style for all of a sweep's figures, distinct in greyscale and to colour-blind readers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from itertools import chain, cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from samrpo.analysis.comparisons import rank_as_baseline
from samrpo.analysis.run import Run
from samrpo.analysis.sweeps import Setting

MOST_IN_A_PANEL = 6
MOST_BESIDE_A_BASELINE = 4
"""The limit for settings that, unlike gammas, have no natural order."""
COLOURS = (
    *("#D55E00", "#56B4E9", "#CC79A7", "#8C510A", "#E69F00", "#0050C8"),
    *("#808000", "#B2182B", "#9D7BE0", "#C2A878", "#E7298A", "#8FA9C0"),
)
"""Colours that are not in gamma's colour map. Neighbours share a panel, so they contrast."""
DASHES = ("-", (0, (5, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (1, 1)), (0, (2.5, 1.2)))
MARKERS = "s^DvPX<>dp*"
"""The circle is reserved for the baseline, which is in every panel."""


class Role(IntEnum):
    """What a setting is in its sweep. Styles are dealt out in this order."""

    BASELINE = auto()
    GAMMA_GRID = auto()
    CONTROL = auto()
    OTHER = auto()


@dataclass(frozen=True, eq=False)
class Series:
    """One setting, as the figures draw it."""

    label: str
    runs: Sequence[Run]
    """Complete, and differing only by seed."""
    role: Role
    style: dict[str, Any]

    @property
    def first(self) -> Run:
        return self.runs[0]


Panel = Sequence[Series]
"""The series that are drawn together."""


def series_of(settings: Sequence[Setting], baseline: Setting | None = None) -> list[Series]:
    """Return a series for each setting with a complete run. If the numbers of seeds differ, the labels give them."""
    roles = _roles([setting for setting in settings if setting.complete], baseline)
    styles = _styles(roles)
    seed_counts = {len(setting.complete) for setting in roles if setting.first.steps}
    series = []
    for setting, role in roles.items():
        label = setting.label
        if len(seed_counts) > 1:
            label += f" (n={len(setting.complete)})"
        series.append(Series(label, setting.complete, role, styles[setting]))
    return series


def in_panels(series: Sequence[Series]) -> list[Panel]:
    """Split the series into readable panels: the gamma grid, controls with their source settings, then the rest.

    Every panel also has the baseline.
    """
    if len(series) <= MOST_IN_A_PANEL:
        return [series] if series else []

    baseline = [one for one in series if one.role is Role.BASELINE]
    grid = [one for one in series if one.role is Role.GAMMA_GRID]
    controls = [one for one in series if one.role is Role.CONTROL]
    others = [one for one in series if one.role is Role.OTHER]
    if len(grid) < 2:
        others = grid + others
        grid = []

    with_sources = []
    for part in _split(controls, MOST_BESIDE_A_BASELINE // 2):
        twins = {control.first.twin for control in part}
        sources = [one for one in series if one.first.setting in twins]
        with_sources.append([*sources, *part])
    placed = {one for part in with_sources for one in part}
    others = [one for one in others if one not in placed]

    parts = [*_split(grid, MOST_IN_A_PANEL - 1), *with_sources, *_split(others, MOST_BESIDE_A_BASELINE)]
    return [list(dict.fromkeys([*baseline, *part])) for part in parts]


def _split(series: Sequence[Series], most: int) -> list[Panel]:
    """Split the series evenly into the fewest panels of at most `most`."""
    count = math.ceil(len(series) / most)
    panels = []
    for n in range(count):
        start = n * len(series) // count
        end = (n + 1) * len(series) // count
        panels.append(series[start:end])
    return panels


def _roles(settings: Sequence[Setting], baseline: Setting | None) -> dict[Setting, Role]:
    """Give each setting a role. The grid is plain SA-MRPO under one set of conditions, so each gamma appears once."""
    ranked = sorted(settings, key=lambda setting: rank_as_baseline(setting.first))
    plain = [setting for setting in ranked if setting.first.is_plain("sa_mrpo")]
    grid = [setting for setting in plain if setting.first.conditions == plain[0].first.conditions]

    roles = {}
    for setting in settings:
        if setting is (baseline or ranked[0]):
            roles[setting] = Role.BASELINE
        elif setting in grid:
            roles[setting] = Role.GAMMA_GRID
        elif setting.first.twin:
            roles[setting] = Role.CONTROL
        else:
            roles[setting] = Role.OTHER
    return roles


def _styles(roles: Mapping[Setting, Role]) -> dict[Setting, dict[str, Any]]:
    """Give each setting a style. The gamma grid runs from dark to light, and other methods get unrelated colours."""
    ordered = sorted(roles, key=lambda setting: roles[setting])
    ramp = _ramp(ordered, roles)
    colours = cycle(COLOURS)
    dashes = cycle(DASHES)
    markers = chain("o", cycle(MARKERS))

    styles = {}
    for setting in ordered:
        if setting in ramp:
            colour = ramp[setting]
        elif roles[setting] is Role.BASELINE:
            colour = "#000000"
        else:
            colour = next(colours)
        styles[setting] = {"color": colour, "linestyle": next(dashes), "marker": next(markers)}
    return styles


def _ramp(ordered: Sequence[Setting], roles: Mapping[Setting, Role]) -> dict[Setting, str]:
    """Return the colours of the gamma grid, which includes the baseline if that is plain SA-MRPO."""
    candidates = [setting for setting in ordered if roles[setting] in (Role.BASELINE, Role.GAMMA_GRID)]
    grid = [setting for setting in candidates if setting.first.is_plain("sa_mrpo")]
    if len(grid) == 1:
        darkest = 0.5
    elif any(roles[setting] is Role.BASELINE for setting in grid):
        darkest = 0.08
    else:
        darkest = 0.22  # Beside a black baseline, the ramp's darkest end would be lost.
    colours = colormaps["viridis"](np.linspace(darkest, 0.84, len(grid))).tolist()
    return {setting: to_hex(colour) for setting, colour in zip(grid, colours, strict=True)}
