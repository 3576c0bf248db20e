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
    BASELINE = auto()
    GAMMA_GRID = auto()
    CONTROL = auto()
    OTHER = auto()


@dataclass(frozen=True, eq=False)
class Series:
    label: str
    runs: Sequence[Run]
    """Complete, and differing only by seed."""
    role: Role
    style: dict[str, Any]


Panel = Sequence[Series]
"""The series that are drawn together."""


def series_of(settings: Sequence[Setting], baseline: Setting | None = None) -> list[Series]:
    """Return a series for each setting with a complete run. If the numbers of seeds differ, the labels give them."""
    roles = _roles([setting for setting in settings if setting.complete], baseline)
    styles = _styles(roles)
    uneven = len({len(setting.complete) for setting in roles if setting.first.steps}) > 1
    return [
        Series(s.label + f" (n={len(s.complete)})" * uneven, s.complete, role, styles[s]) for s, role in roles.items()
    ]


def in_panels(series: Sequence[Series]) -> list[Panel]:
    """Split the series into readable panels: the gamma grid, controls with their source settings, then the rest.

    Every panel also has the baseline.
    """
    if len(series) <= MOST_IN_A_PANEL:
        return [series] if series else []
    baseline, grid, controls, others = ([one for one in series if one.role is role] for role in Role)
    if len(grid) < 2:
        grid, others = [], grid + others
    with_sources = [
        [*(one for one in series if one.runs[0].setting in {c.runs[0].twin for c in part}), *part]
        for part in _split(controls, MOST_BESIDE_A_BASELINE // 2)
    ]
    others = [one for one in others if not any(one in part for part in with_sources)]
    parts = [*_split(grid, MOST_IN_A_PANEL - 1), *with_sources, *_split(others, MOST_BESIDE_A_BASELINE)]
    return [list(dict.fromkeys([*baseline, *part])) for part in parts]


def _split(series: Sequence[Series], most: int) -> list[Panel]:
    count = math.ceil(len(series) / most)
    return [series[n * len(series) // count : (n + 1) * len(series) // count] for n in range(count)]


def _roles(settings: Sequence[Setting], baseline: Setting | None) -> dict[Setting, Role]:
    """Give each setting a role. The grid is plain SA-MRPO under one set of conditions, so each gamma appears once."""
    ranked = sorted(settings, key=lambda setting: rank_as_baseline(setting.first))
    plain = [setting for setting in ranked if setting.first.is_plain("sa_mrpo")]
    roles = {setting: Role.CONTROL if setting.first.twin else Role.OTHER for setting in settings}
    roles |= {setting: Role.GAMMA_GRID for setting in plain if setting.first.conditions == plain[0].first.conditions}
    return roles | dict.fromkeys([baseline] if baseline else ranked[:1], Role.BASELINE)


def _styles(roles: Mapping[Setting, Role]) -> dict[Setting, dict[str, Any]]:
    """Give each setting a style. The gamma grid runs from dark to light, and other methods get unrelated colours."""
    ordered = sorted(roles, key=lambda setting: roles[setting])
    grid = [s for s in ordered if roles[s] <= Role.GAMMA_GRID and s.first.is_plain("sa_mrpo")]
    # Beside a black baseline, the ramp's darkest end would be lost.
    darkest = 0.5 if len(grid) == 1 else 0.08 if grid[:1] == ordered[:1] else 0.22
    ramp = colormaps["viridis"](np.linspace(darkest, 0.84, len(grid))).tolist()
    colours = dict.fromkeys(ordered[:1], "#000000") | dict(zip(grid, map(to_hex, ramp), strict=True))
    colours |= dict(zip([setting for setting in ordered if setting not in colours], cycle(COLOURS), strict=False))
    return {
        setting: {"color": colours[setting], "linestyle": dashes, "marker": marker}
        for setting, dashes, marker in zip(ordered, cycle(DASHES), chain("o", cycle(MARKERS)), strict=False)
    }
