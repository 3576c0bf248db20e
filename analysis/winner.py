"""What stands beside a sweep's winner: the settings that tie with it, and what it paid in the other objectives."""

from collections.abc import Sequence
from typing import NamedTuple

from samrpo.analysis.comparisons import (
    UNDECIDED,
    Difference,
    compare,
    finding_of,
    gain_from_training,
    headline_benchmarks,
)
from samrpo.analysis.measures import Measure
from samrpo.analysis.statistics import holm
from samrpo.analysis.sweeps import Setting, Sweep

MOST_NAMED = 4


class Change(NamedTuple):
    measure: Measure
    mean: float
    finding: str

    @property
    def size(self) -> str:
        return f"{abs(self.mean):.{self.measure.digits}f} in {self.measure.name}"


def ties_of(
    sweep: Sweep, differences: Sequence[Difference], winner: Setting, rivals: Sequence[Setting], measure: Measure
) -> list[Setting]:
    """Return the rivals that do not clearly differ from the winner, after Holm's correction, the nearest first."""
    _, benchmarks = headline_benchmarks(sweep, measure)
    (cohort,) = [cohort for cohort in sweep.cohorts if winner in cohort]
    others = [rival for rival in rivals if rival in cohort and rival is not winner]
    compared = {other: compare(winner, other, measure, benchmarks) for other in others}
    leads = {other: lead for other, lead in compared.items() if lead}

    tied = []
    for (other, lead), p in zip(leads.items(), holm([lead.p for lead in leads.values()]), strict=True):
        # A pair that the tables compare keeps the finding that it has there.
        known = _between(sweep, differences, winner, other, measure)
        finding = known.finding if known else finding_of(lead, p)
        if finding == UNDECIDED:
            tied.append(other)
    return sorted(tied, key=lambda other: leads[other].mean)


def other_changes(
    sweep: Sweep, differences: Sequence[Difference], setting: Setting, baseline: Setting | None
) -> list[Change]:
    """Return a setting's differences in the other objectives: from its baseline, or else from its own step 0."""
    if baseline:
        found = [_between(sweep, differences, setting, baseline, measure) for measure in sweep.other_objectives]
        return [Change(one.measure, one.estimate.mean, one.finding) for one in found if one]

    gains = {}
    for measure in sweep.other_objectives:
        _, benchmarks = headline_benchmarks(sweep, measure)
        gain = gain_from_training(setting.complete, measure, benchmarks)
        if gain:
            gains[measure] = gain
    adjusted = zip(gains.items(), holm([gain.p for gain in gains.values()]), strict=True)
    return [Change(measure, gain.mean, finding_of(gain, p)) for (measure, gain), p in adjusted]


def price_of(changes: Sequence[Change]) -> str:
    """Say what a winner paid, as in "paid 0.479 in length". Empty if it has no other objective."""
    if not changes:
        return ""
    ranked = sorted(changes, key=lambda change: change.mean)
    falls = [change.size for change in ranked if change.finding == "lower"]
    if falls:
        return f"paid {listed(falls)}"
    lowest = ranked[0]
    if round(lowest.mean, lowest.measure.digits) >= 0:
        return "ended no lower in any other objective"
    return f"ended lower by {lowest.size}, but not clearly"


def listed(names: Sequence[str]) -> str:
    """Return "a, b and c", or "a, b, c and 9 more"."""
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more"]
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def _between(
    sweep: Sweep, differences: Sequence[Difference], one: Setting, other: Setting, measure: Measure
) -> Difference | None:
    """Return the report's difference between two settings, in either direction, on the widest set of benchmarks."""
    benchmark, _ = headline_benchmarks(sweep, measure)
    of_pair = [found for found in differences if {found.setting, found.baseline} == {one, other}]
    return next((found for found in of_pair if found.measure == measure and found.benchmark == benchmark), None)
