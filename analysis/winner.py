"""What stands beside a sweep's winner: the settings that tie with it, and what it paid in the other objectives."""

from collections.abc import Sequence

from samrpo.analysis.comparisons import UNDECIDED, Difference, compare, finding_of, headline_benchmarks
from samrpo.analysis.measures import Measure
from samrpo.analysis.statistics import holm
from samrpo.analysis.sweeps import Setting, Sweep

MOST_NAMED = 4


def ties_of(
    sweep: Sweep, differences: Sequence[Difference], winner: Setting, others: Sequence[Setting], measure: Measure
) -> list[Setting]:
    """Return those of `others` that do not clearly differ from the winner, after Holm's correction for their number."""
    _, benchmarks = headline_benchmarks(sweep, measure)
    (cohort,) = [cohort for cohort in sweep.cohorts if winner in cohort]
    compared = {other: compare(winner, other, measure, benchmarks) for other in others if other in cohort}
    estimates = {other: estimate for other, estimate in compared.items() if estimate}

    tied = []
    for (other, estimate), p in zip(estimates.items(), holm([one.p for one in estimates.values()]), strict=True):
        # A pair that the tables compare keeps the finding that it has there.
        known = _between(sweep, differences, winner, other, measure)
        finding = known.finding if known else finding_of(estimate, p)
        if finding == UNDECIDED:
            tied.append(other)
    return tied


def price_of(sweep: Sweep, differences: Sequence[Difference], winner: Setting, baseline: Setting) -> str:
    """Say what the winner paid, as in "paid 0.479 in length". Empty if the two share no other objective."""
    changes = sorted(_in_other_objectives(sweep, differences, winner, baseline), key=lambda one: one.estimate.mean)
    if not changes:
        return ""
    falls = [_size(one) for one in changes if one.finding == "lower"]
    if falls:
        return f"paid {_some(falls)}"
    lowest = changes[0]
    if round(lowest.estimate.mean, lowest.measure.digits) >= 0:
        return "ended no lower in any other objective"
    return f"ended lower by {_size(lowest)}, but not clearly"


def gains_of(sweep: Sweep, differences: Sequence[Difference], loser: Setting, baseline: Setting) -> str:
    """Say what a setting got in return for a fall, as in "0.215 in content". Empty if nothing clearly rose."""
    changes = _in_other_objectives(sweep, differences, loser, baseline)
    rises = [_size(one) for one in changes if one.finding == "higher"]
    return _some(rises) if rises else ""


def _in_other_objectives(
    sweep: Sweep, differences: Sequence[Difference], setting: Setting, baseline: Setting
) -> list[Difference]:
    found = [_between(sweep, differences, setting, baseline, measure) for measure in sweep.other_objectives]
    return [one for one in found if one]


def _size(difference: Difference) -> str:
    return f"{abs(difference.estimate.mean):.{difference.measure.digits}f} in {difference.measure.name}"


def listed(settings: Sequence[Setting]) -> str:
    return _some([setting.label for setting in settings])


def _some(names: Sequence[str]) -> str:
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
