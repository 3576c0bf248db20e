"""What stands beside a sweep's winner: the settings that tie with it, and what it paid in the other objectives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from samrpo.analysis.comparisons import (
    Difference,
    compare,
    finding_of,
    gain_from_training,
    headline_benchmarks,
    headline_differences,
)
from samrpo.analysis.measures import Measure
from samrpo.analysis.statistics import holm
from samrpo.analysis.sweeps import Setting, Sweep

MOST_NAMED = 4
NOT_COMPARED = "not compared"


class Change(NamedTuple):
    measure: Measure
    mean: float
    finding: str

    @property
    def size(self) -> str:
        return f"{abs(self.mean):.{self.measure.digits}f} in {self.measure.name}"


def standing_of(
    sweep: Sweep, differences: Sequence[Difference], winner: Setting, rivals: Sequence[Setting], measure: Measure
) -> dict[Setting, str]:
    """Return the finding of the winner against each rival, after Holm's correction, from the highest rival down."""
    _, benchmarks = headline_benchmarks(sweep, measure)
    (cohort,) = [cohort for cohort in sweep.cohorts if winner in cohort]
    others = [rival for rival in rivals if rival in cohort and rival is not winner]
    compared = {other: compare(winner, other, measure, benchmarks) for other in others}
    leads = {other: lead for other, lead in compared.items() if lead}

    findings = {}
    for (other, lead), p in zip(leads.items(), holm([lead.p for lead in leads.values()]), strict=True):
        # A pair that the tables compare keeps the finding that it has there.
        known = _change(sweep, differences, winner, other, measure)
        findings[other] = finding_of(lead, p) if known.finding == NOT_COMPARED else known.finding
    return {other: findings[other] for other in sorted(findings, key=lambda other: leads[other].mean)}


def other_changes(
    sweep: Sweep, differences: Sequence[Difference], setting: Setting, rival: Setting | None
) -> list[Change]:
    """Return a setting's differences in the other objectives: from a rival, or else from its own step 0."""
    if rival:
        return [_change(sweep, differences, setting, rival, measure) for measure in sweep.other_objectives]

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
    ranked = sorted((one for one in changes if one.finding != NOT_COMPARED), key=lambda change: change.mean)
    unknown = [change.measure.name for change in changes if change.finding == NOT_COMPARED]
    clauses = [_paid(ranked)] if ranked else []
    if unknown:
        clauses.append(f"cannot be compared in {listed(unknown)}, for want of the same reward")
    return ", and ".join(clauses)


def _paid(ranked: Sequence[Change]) -> str:
    falls = [change.size for change in ranked if change.finding == "lower"]
    if falls:
        return f"paid {listed(falls)}"
    lowest = ranked[0]
    if round(lowest.mean, lowest.measure.digits) >= 0:
        return f"ended no lower in {listed([change.measure.name for change in ranked])}"
    return f"ended lower by {lowest.size}, but not clearly"


def listed(names: Sequence[str]) -> str:
    """Return "a, b and c", or "a, b, c and 9 more"."""
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more"]
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def _change(
    sweep: Sweep, differences: Sequence[Difference], setting: Setting, rival: Setting, measure: Measure
) -> Change:
    """Return the report's difference of a setting from a rival, whichever is the baseline there."""
    for found in headline_differences(sweep, differences, measure):
        if {found.setting, found.baseline} == {setting, rival}:
            mean = found.estimate.mean if found.setting is setting else -found.estimate.mean
            return Change(measure, mean, finding_of(replace(found.estimate, mean=mean), found.adjusted_p))
    return Change(measure, 0, NOT_COMPARED)
