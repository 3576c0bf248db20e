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


def price_of(
    sweep: Sweep, differences: Sequence[Difference], winner: Setting, loser: Setting, outcome: Measure
) -> str:
    """Say what the winner paid, as in "paid 0.479 in length". Empty if the two share no other objective."""
    others = [measure for measure in sweep.outcomes if measure != outcome]
    found = filter(None, (_between(sweep, differences, winner, loser, measure) for measure in others))
    costs = {one: -one.estimate.mean if one.setting is winner else one.estimate.mean for one in found}
    if not costs:
        return ""
    ranked = sorted(costs, key=lambda one: -costs[one])
    texts = {one: f"{costs[one]:.{one.measure.digits}f} in {one.measure.name}" for one in ranked}

    clear = [texts[one] for one in ranked if costs[one] > 0 and one.finding in ("higher", "lower")]
    if clear:
        return f"paid {_some(clear)}"
    largest = ranked[0]
    if round(costs[largest], largest.measure.digits) <= 0:
        return "ended no lower in any other objective"
    return f"paid no clear price: it ended lower by {texts[largest]}, which may be chance"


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
