"""A forest plot of a sweep's differences: a row for each comparison, and a panel for each measure."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from samrpo.analysis.comparisons import ONE_PROBLEM, ONE_SEED, UNDECIDED, Difference, correction_note, pairing_note
from samrpo.analysis.figures.plot import Plot, Rows, finite, layer, quantity
from samrpo.analysis.figures.series import COLOUR, Styles
from samrpo.analysis.tables.sweep import difference_columns
from samrpo.analysis.tables.table import interval, interval_text
from samrpo.text import join_sentences

MOST_ROWS = 24
CLEAR = "a clear difference"
MARKS = {CLEAR: "a filled circle", UNDECIDED: "an open circle", ONE_SEED: "a cross", ONE_PROBLEM: "a cross"}
CROSS = "M-1,-1L1,1M-1,1L1,-1"


def forest_plot(differences: Sequence[Difference], styles: Styles, still: Collection[str] = ()) -> Plot:
    """Plot the differences. A measure that is `still` has a panel only if one of its differences is clear."""
    shown = _of_one_page(differences)
    is_cut = len(shown) < len(differences)
    moving = {one.measure.name for one in shown if one.measure.name not in still or _kind(one) == CLEAR}
    shown = [one for one in shown if one.measure.name in moving] or shown
    measures = list(dict.fromkeys(one.measure.name for one in shown))

    labels = _row_labels(shown)
    rows = Rows(list(labels.values()))
    places = dict(zip(labels, rows.places, strict=True))
    settings = list(dict.fromkeys(one.setting.label for one in shown))
    values = []
    for one in shown:
        where = {"panel": measures.index(one.measure.name), "setting": settings.index(one.setting.label)}
        values.append(where | {"place": places[_heading(one), one.setting.label]} | _value(one))

    kinds = {_kind(one) for one in shown}
    note = [
        "Each setting minus its baseline, with a 95% interval.",
        pairing_note(held_out=bool(shown[0].estimate.problems)),
        *(f"{mark.capitalize()}: {kind}." for kind, mark in MARKS.items() if kind in kinds),
        correction_note(differences),
        "A control has the mean weights of its setting." if any(one.is_with_control for one in shown) else "",
        "The table has the other benchmarks." if is_cut else "",
    ]
    return rows.plot(
        measures,
        values=values,
        layers=_layers(rows),
        records=[difference_columns(one) | {"finding": one.finding} for one in shown],
        note=join_sentences(note),
        params={"labels": settings, "colours": [styles[label].colour for label in settings]},
    )


def _of_one_page(differences: Sequence[Difference]) -> list[Difference]:
    """Return all differences if their rows fit, or else the last benchmark's, which is the mean if there is one."""
    if len(_row_labels(differences)) <= MOST_ROWS:
        return list(differences)
    return [one for one in differences if one.benchmark == differences[-1].benchmark]


def _row_labels(differences: Sequence[Difference]) -> dict[tuple[str, str], str]:
    """Return the label of each row by its heading and setting, with each heading as a row above its own."""
    by_heading = defaultdict(list)
    for one in differences:
        by_heading[_heading(one)].append(one.setting.label)
    return {(heading, label): label or heading for heading, own in by_heading.items() for label in ("", *own)}


def _heading(difference: Difference) -> str:
    baseline = "its control" if difference.is_with_control else difference.baseline.label
    return f"{difference.benchmark}, against {baseline}:"


def _kind(difference: Difference) -> str:
    return difference.finding if difference.finding in MARKS else CLEAR


def _value(difference: Difference) -> dict[str, Any]:
    low, high = interval(difference.estimate, difference.measure, is_difference=True)
    size = interval_text(difference.estimate, difference.measure, is_difference=True)
    return {
        "mean": difference.estimate.mean,
        "low": finite(low),
        "high": finite(high),
        "finest": 10.0**-difference.measure.digits,
        "mark": MARKS[_kind(difference)],
        "text": f"{size} against {difference.baseline.label}: {difference.finding}",
    }


def _layers(rows: Rows) -> list[dict[str, Any]]:
    x = quantity("mean", scale={"zero": True, "padding": 6}, axis={"grid": False})
    point = {"x": x, "y": rows.y()}
    return [
        # The scale is no finer than the table's last digit, or rounding noise would fill the panel.
        layer("point", encoding=point | {"x": x | {"field": "finest"}}, size=0),
        layer("rule", encoding={"x": {"datum": 0}}, strokeWidth=0.5),
        layer("rule", encoding=point | {"x": x | {"field": "low"}, "x2": {"field": "high"}}, stroke=COLOUR),
        layer("point", f"datum.mark == '{MARKS[CLEAR]}'", point, fill=COLOUR, size=44),
        layer("point", f"datum.mark == '{MARKS[UNDECIDED]}'", point, stroke=COLOUR, filled=False, strokeWidth=1.2),
        layer("point", f"datum.mark == '{MARKS[ONE_SEED]}'", point, stroke=COLOUR, filled=False, shape=CROSS),
    ]
