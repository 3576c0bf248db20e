"""Words a sweep's answer: the leading comparison, the winner's ties, and its price."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from samrpo.analysis.comparisons import (
    ONE_PROBLEM,
    ONE_SEED,
    UNDECIDED,
    Difference,
    finding_of,
)
from samrpo.analysis.goal import meeting_goal
from samrpo.analysis.measures import Measure, measures_by_name, unscored_text
from samrpo.analysis.statistics import MOST_SEEDS, Estimate
from samrpo.analysis.sweeps import Setting, Sweep
from samrpo.analysis.tables.sweep import BEFORE
from samrpo.analysis.tables.table import (
    interval,
    problems_text,
    seeds_text,
)
from samrpo.analysis.winner import listed, other_changes, price_of, standing_of
from samrpo.text import join_sentences


@dataclass(frozen=True)
class Comparison:
    """A setting's difference in the primary outcome."""

    setting: Setting
    baseline: Setting | None
    """None if the setting is compared with its own model before training."""
    estimate: Estimate
    adjusted_p: float
    seeds_needed: int | None

    @property
    def against(self) -> str:
        return self.baseline.label if self.baseline else BEFORE

    @property
    def finding(self) -> str:
        return finding_of(self.estimate, self.adjusted_p)

    @property
    def more_seeds(self) -> int | None:
        """How many seeds to add to each setting, if the comparison is undecided and more seeds would decide it."""
        if self.finding != UNDECIDED or not self.seeds_needed:
            return None
        return self.seeds_needed - self.estimate.seeds


def of_goals_winners(sweep: Sweep, differences: Sequence[Difference]) -> Iterator[str]:
    """Yield the ties and the price of the setting that meets the goal best."""
    if not sweep.goal:
        return
    for best, *others in meeting_goal(sweep):
        measure = measures_by_name(*sweep.complete)[sweep.goal.maximize]
        yield _rivals(best.label, standing_of(sweep, differences, best, others, measure))

        # A baseline has none of its own, so its price is against the setting that beats it most in something else.
        baselines = [one.baseline for one in differences if one.setting is best]
        rivals = baselines[:1] or dict.fromkeys(one.setting for one in differences if one.baseline is best)
        changes = {rival: other_changes(sweep, differences, best, rival) for rival in rivals}
        if any(changes.values()):
            rival = min(changes, key=lambda rival: min(change.mean for change in changes[rival]))
            yield f"Against {rival.label}, {best.label} {price_of(changes[rival])}."


def _rivals(subject: str, standing: Mapping[Setting, str]) -> str:
    """Name the winner's ties. It has the largest rise, so one with another baseline can still end above it."""
    tied = [rival for rival, finding in standing.items() if finding == UNDECIDED]
    above = [rival for rival, finding in standing.items() if finding == "lower"]
    return join_sentences(
        [
            f"{subject} ties with {_labels(tied)}." if tied else "",
            f"{subject} is still clearly lower than {_labels(above)}." if above else "",
        ]
    )


def headline_of(
    sweep: Sweep, differences: Sequence[Difference], comparisons: Sequence[Comparison], outcome: str
) -> str:
    """Describe the largest clear rise with its ties and price, or else the largest clear fall, or else the highest."""
    measure = sweep.outcomes[0]
    higher = [comparison for comparison in comparisons if comparison.finding == "higher"]
    lower = [comparison for comparison in comparisons if comparison.finding == "lower"]
    if higher:
        lead = higher[0]
        rank = "largest clear rise"
    elif lower:
        lead = lower[-1]
        rank = "largest clear fall"
    else:
        lead = comparisons[0]
        rank = "highest"

    sentences = [_describe(lead, measure, outcome)]
    if len(comparisons) > 1:
        undecided = len(comparisons) - len(higher) - len(lower)
        counts = f"{len(higher)} higher, {len(lower)} lower, {undecided} undecided"
        sentences.append(f"That is the {rank} of {len(comparisons)} comparisons: {counts}.")
    changes = other_changes(sweep, differences, lead.setting, lead.baseline)
    if higher:
        sentences.append(_rivals("It", standing_of(sweep, differences, lead.setting, sweep.settings, measure)))
        sentences.append(f"It {price_of(changes)}." if changes else "")
    elif lower:
        rises = [change.size for change in changes if change.finding == "higher"]
        sentences.append(f"In return, it gained {listed(rises)}." if rises else "")
    if lead.baseline and not higher and len(comparisons) > 1:
        sentences.insert(0, _without_a_winner(comparisons))
    return join_sentences(sentences)


def _without_a_winner(comparisons: Sequence[Comparison]) -> str:
    """Say that the baseline stands, and which settings tie with it. Empty if none could be tested."""
    if all(math.isnan(comparison.adjusted_p) for comparison in comparisons):
        return ""
    baseline, *others = dict.fromkeys(comparison.against for comparison in comparisons)
    tied = [comparison.setting for comparison in comparisons if comparison.finding == UNDECIDED]
    if others:
        ties = f": {_labels(tied)} tie(s) with it" if tied else ""
        return f"No setting is clearly higher than its baseline{ties}."
    ties = f", which ties with {_labels(tied)}" if tied else ""
    return f"No setting is clearly higher than {baseline}{ties}."


def _labels(settings: Sequence[Setting]) -> str:
    return listed([setting.label for setting in settings])


def _describe(comparison: Comparison, measure: Measure, outcome: str) -> str:
    ours = comparison.setting.label
    theirs = comparison.against
    size = _size(comparison.estimate, measure)
    if comparison.finding == ONE_PROBLEM:
        return f"A benchmark with one scored problem cannot tell {ours} from {theirs} in {outcome}: {size}."
    if comparison.finding == ONE_SEED:
        return f"One seed cannot tell {ours} from {theirs} in {outcome}: {size}. Run at least three."
    if comparison.finding != UNDECIDED:
        return f"{ours} is {comparison.finding} than {theirs} in {outcome}: {size}."

    if comparison.more_seeds:
        advice = f"About {comparison.more_seeds} more seed(s) of each would probably decide it."
    else:
        advice = f"At that size, {MOST_SEEDS} seeds are unlikely to decide it on these problems."
    return f"{ours} does not clearly differ from {theirs} in {outcome}: {size}. {advice}"


def _size(estimate: Estimate, measure: Measure) -> str:
    """Return a difference, followed in brackets by what it rests on."""
    style = f"+z.{measure.digits}f"
    details = []
    # Without one setting's spread over seeds, an interval would look surer than it is.
    if estimate.has_interval and estimate.seed_variance_known:
        low, high = interval(estimate, measure, is_difference=True)
        details.append(f"95% interval {low:{style}} to {high:{style}}")
    if estimate.problems and (estimate.left_out or not estimate.has_interval):
        details.append(problems_text(estimate))
    noun = "seeds" if max(estimate.seed_counts) > 1 else "seed"
    details.append(f"{seeds_text(estimate)} {noun}")
    if estimate.unscored > 0:
        details.append(f"up to {unscored_text(estimate.unscored)}")
    return f"{estimate.mean:{style}} ({'; '.join(details)})"
