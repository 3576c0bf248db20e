"""The marks and transforms of curves.

The data is each seed's raw curve, and the spec smooths and averages it. So the page can show seeds, or leave some out.
It does so through the parameters `eachSeed` and `bands`.
"""

from collections.abc import Sequence
from typing import Any

from samrpo.analysis.figures.plot import Spec, layer, quantity
from samrpo.analysis.figures.series import COLOUR, Series


def smoothing(window: int) -> list[Spec]:
    """Return the transforms that give each step of each curve a centred moving average, as its `value`."""
    of_a_curve = {"groupby": ["panel", "setting", "seed"]}
    half = window // 2
    return [
        {"flatten": ["step", "raw"]},
        {"window": [{"op": "mean", "field": "raw", "as": "average"}], "frame": [-half, half], **of_a_curve},
        {"calculate": "isValid(datum.raw) ? datum.average : null", "as": "value"},
    ]


def curve_layers(series: Sequence[Series], axis: str | None) -> list[Spec]:
    x = quantity("step", "step", scale={"nice": False}, axis={"format": "d", "tickMinStep": 1})
    y = quantity("value", axis, scale={"zero": False, "padding": 4})
    by_setting = {"x": x, "y": y, "detail": {"field": "setting"}}
    by_seed = {"x": x, "y": y, "detail": [{"field": "setting"}, {"field": "seed"}]}
    band = by_setting | {"y": y | {"field": "low"}, "y2": {"field": "high"}}
    keys = {
        "stroke": _key([one.style.colour for one in series]),
        "strokeDash": _key([one.style.dash for one in series]),
    }
    means = [
        layer("area", "bands && datum.seeds > 1 && datum.steps > 2", band, fill=COLOUR, opacity=0.14),
        # A line between a first and a last step alone would claim a path that nobody measured.
        layer("line", "datum.steps > 2", by_setting | keys),
        layer("point", "dots || datum.steps <= 2", by_setting, fill=COLOUR, size=22),
    ]
    return [
        layer("line", "eachSeed && !datum.unfinished", by_seed, stroke=COLOUR, strokeWidth=0.7, opacity=0.5),
        {"transform": _averaging(), "layer": means},
        layer("line", "datum.unfinished", by_seed, stroke=COLOUR, strokeWidth=1),
        layer("point", "datum.step === datum.newest", by_seed, stroke=COLOUR, filled=False, size=36, strokeWidth=1.2),
    ]


def _key(styles: Sequence[Any]) -> Spec:
    """Return the encoding of the setting by one part of its style, with a legend."""
    scale = {"domain": list(range(len(styles))), "range": styles}
    legend = {"labelExpr": "labels[datum.value]", "symbolType": "stroke", "symbolSize": 700, "symbolLimit": 0}
    return {"field": "setting", "type": "nominal", "scale": scale, "legend": legend}


def _averaging() -> list[Spec]:
    """Return the transforms that give each setting's mean over its complete runs, and a band within the bounds."""
    statistics = [
        ("mean", "value", "value"),
        ("mean", "raw", "raw"),
        ("stdev", "value", "sd"),
        ("valid", "value", "seeds"),
    ]
    floor = "bounds[datum.panel][0]"
    ceiling = "bounds[datum.panel][1]"
    return [
        {"filter": "!datum.unfinished"},
        {
            "aggregate": [{"op": op, "field": field, "as": name} for op, field, name in statistics],
            "groupby": ["panel", "setting", "step"],
        },
        {"joinaggregate": [{"op": "valid", "field": "value", "as": "steps"}], "groupby": ["setting"]},
        {"calculate": f"max(datum.value - datum.sd, isValid({floor}) ? {floor} : -MAX_VALUE)", "as": "low"},
        {"calculate": f"min(datum.value + datum.sd, isValid({ceiling}) ? {ceiling} : MAX_VALUE)", "as": "high"},
    ]
