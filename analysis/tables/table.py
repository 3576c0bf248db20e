"""`Table`, and the cells and notes that all tables share. Its text is unescaped: each output format escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from samrpo.analysis.measures import Measure, unscored_text
from samrpo.analysis.statistics import Estimate

INTERVALS = "Ours: the mean over n seeds, with a 95% interval that counts {}."
ONE_SEED = "† A setting has one seed. How much it would vary over seeds is unknown, so an interval leaves that out."
NO_INTERVAL = "There is no interval from one problem, or from scores with no spread. That is not certainty."


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    """Secondary text, such as an interval, which is set smaller or below where the format allows."""

    def __str__(self) -> str:
        return f"{self.text} {self.detail}".strip()


NO_RUN = Cell("no run")


@dataclass(frozen=True)
class Table:
    name: str
    """Safe as a file's name."""
    title: str
    header: Sequence[Sequence[str]]
    """One or more rows. In all but the last, equal neighbours merge into one heading."""
    rows: Sequence[Sequence[Cell]]
    label_columns: int
    """How many columns, from the left, name a row."""
    notes: Sequence[str]
    records: Sequence[dict[str, Any]]
    """The same values unrounded, one record for each line of the CSV."""
    prose: bool = False
    """Whether its cells are sentences, which have to wrap."""


def merged_headings(headings: Sequence[str]) -> list[tuple[str, int]]:
    """Merge a header row's equal neighbours. Return each heading, and how many columns it spans."""
    return [(heading, len(list(equal))) for heading, equal in groupby(headings)]


def interval(estimate: Estimate, measure: Measure, is_difference: bool = False) -> tuple[float, float]:
    """Return the 95% interval, clipped to the measure's bounds, or to the largest difference that they allow."""
    floor, ceiling = _bounds_of_difference(measure) if is_difference else measure.bounds
    low = estimate.low
    high = estimate.high
    if floor is not None and floor <= estimate.mean:
        low = max(low, floor)
    if ceiling is not None and estimate.mean <= ceiling:
        high = min(high, ceiling)
    return low, high


def _bounds_of_difference(measure: Measure) -> tuple[float | None, float | None]:
    floor, ceiling = measure.bounds
    if floor is None or ceiling is None:
        return None, None
    return floor - ceiling, ceiling - floor


def estimate_cell(estimate: Estimate, measure: Measure, is_difference: bool = False) -> Cell:
    """Return an estimate as a cell, such as "0.512" with the detail "[0.480, 0.544] n=3, 2% unscored"."""
    mean, _, span = interval_text(estimate, measure, is_difference).partition(" ")
    dagger = "" if estimate.seed_variance_known else "†"
    details = [f"n={seeds_text(estimate)}{dagger}"]
    if estimate.has_one_problem:
        details.append(problems_text(estimate))
    if estimate.left_out:
        details.append(f"{estimate.left_out} problem(s) left out")
    if estimate.unscored > 0:
        unscored = unscored_text(estimate.unscored)
        details.append(f"up to {unscored}" if is_difference else unscored)
    return Cell(mean, f"{span} {', '.join(details)}".lstrip())


def interval_text(estimate: Estimate, measure: Measure, is_difference: bool = False) -> str:
    """Return a mean with its interval, if it has one: "0.512 [0.480, 0.544]"."""
    sign = "+" if is_difference else ""
    style = f"{sign}z.{measure.digits}f"
    low, high = interval(estimate, measure, is_difference)
    span = f" [{low:{style}}, {high:{style}}]" if estimate.has_interval else ""
    return f"{estimate.mean:{style}}{span}"


def seeds_text(estimate: Estimate) -> str:
    """Return the number of seeds, or both numbers if two settings differ in it."""
    return " and ".join(map(str, dict.fromkeys(estimate.seed_counts)))


def problems_text(estimate: Estimate) -> str:
    """Return the number of each benchmark's problems, as in "30 + 500 problems"."""
    counts = " + ".join(map(str, estimate.problems))
    return "1 problem" if counts == "1" else f"{counts} problems"


def estimate_record(estimate: Estimate, measure: Measure, is_difference: bool = False) -> dict[str, Any]:
    """Return an estimate's columns in the CSV."""
    low, high = interval(estimate, measure, is_difference)
    return {
        "mean": estimate.mean,
        "low": low,
        "high": high,
        "seeds": estimate.seeds,
        "seed_variance_known": estimate.seed_variance_known,
        "problems": sum(estimate.problems) or None,
        "problems_left_out": estimate.left_out,
        "unscored": estimate.unscored,
    }


def notes_for(
    rows: Sequence[Sequence[Cell]], missing_runs: Sequence[str], *others: str, held_out: bool = True
) -> list[str]:
    """Return a table's notes: `others`, then those on intervals, single seeds and missing runs."""
    details = [cell.detail for row in rows for cell in row]
    lacks_an_interval = any(detail.startswith("n=") for detail in details)  # An interval would come first.
    notes = [
        *others,
        INTERVALS.format("both seeds and problems" if held_out else "seeds alone"),
        NO_INTERVAL if held_out and lacks_an_interval else "",
        ONE_SEED if any("†" in detail for detail in details) else "",
        f"Not in these means: {'; '.join(missing_runs)}." if missing_runs else "",
    ]
    return [note for note in notes if note]
