"""A sweep's answer: its primary outcome against the baseline, as a sentence and as a table."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from samrpo.analysis.comparisons import ONE_PROBLEM, ONE_SEED, UNDECIDED, Difference, finding_of, headline_benchmarks
from samrpo.analysis.measures import Measure, scores_of, unscored_text
from samrpo.analysis.provenance import commits_note
from samrpo.analysis.statistics import ALPHA, MOST_SEEDS, POWER, Estimate, difference, holm, mean_of, seeds_needed
from samrpo.analysis.sweeps import Setting, Sweep
from samrpo.analysis.tables.sweep import BEFORE
from samrpo.analysis.tables.table import (
    Cell,
    Table,
    estimate_cell,
    estimate_record,
    interval,
    notes_for,
    problems_text,
    seeds_text,
)

SEEDS_NOTE = (
    f"More seeds: how many to add to each setting for an {POWER:.0%} chance of a clear difference, if its size and "
    "spread are as they look now. From a few seeds, that is a rough guide."
)


@dataclass(frozen=True)
class Comparison:
    setting: Setting
    baseline: Setting | None
    """None is the setting's own model before training."""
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
        return self.seeds_needed - self.estimate.seeds if self.finding == UNDECIDED and self.seeds_needed else None


@dataclass(frozen=True)
class Answer:
    sentence: str
    table: Table | None = None
    """None if there is nothing to compare."""


def answer_of(sweep: Sweep, differences: Sequence[Difference]) -> Answer:
    if not sweep.outcomes:
        return Answer("No run has a score." if sweep.complete else "No run is complete yet.")
    measure = sweep.outcomes[0]
    benchmark, parts = headline_benchmarks(sweep, measure)
    outcome = f"{measure.name} ({benchmark}{'' if sweep.is_held_out else '; not held out'})"
    if comparisons := _comparisons(sweep, differences, measure):
        return Answer(_sentence(comparisons, measure, outcome), _table(sweep, comparisons, measure, outcome))
    means = [
        f"{setting.label} has {estimate_cell(mean_of(scores), measure)}"
        for setting in sweep.settings
        if (scores := scores_of(setting.complete, measure, parts))
    ]
    return Answer(f"There is nothing to compare in {outcome}: {'; '.join(means) or 'no problem has a score'}.")


def _comparisons(sweep: Sweep, differences: Sequence[Difference], measure: Measure) -> list[Comparison]:
    """Return the primary outcome's comparisons, highest first. Without any, compare each setting with its step 0."""
    benchmark, parts = headline_benchmarks(sweep, measure)
    own = [d for d in differences if (d.measure, d.benchmark) == (measure, benchmark)]
    own = [d for d in own if not d.is_with_control or d.baseline is sweep.baseline] or own
    rows: list[tuple[Setting, Setting | None, Estimate]] = [(d.setting, d.baseline, d.estimate) for d in own]
    if not rows and sweep.is_held_out:
        rows = list(_gains(sweep, measure, parts))
    adjusted = holm([estimate.p for _, _, estimate in rows])
    alpha = ALPHA / max(1, sum(p >= ALPHA for p in adjusted))  # Holm's level for the next difference.
    found = [Comparison(*row, p, seeds_needed(row[-1], alpha)) for row, p in zip(rows, adjusted, strict=True)]
    return sorted(found, key=lambda comparison: -comparison.estimate.mean)


def _gains(sweep: Sweep, measure: Measure, benchmarks: Sequence[str]) -> Iterator[tuple[Setting, None, Estimate]]:
    """Yield each trained setting's difference from its own step 0."""
    for setting in sweep.settings:
        after, before = (scores_of(setting.complete, measure, benchmarks, step) for step in (None, 0))
        if setting.first.steps and after and before:
            gain = difference(after, before)
            if gain.seeds:
                yield setting, None, gain


def _sentence(comparisons: Sequence[Comparison], measure: Measure, outcome: str) -> str:
    """Describe the largest clear rise, or else the largest clear fall, or else the highest difference."""
    higher, lower = ([c for c in comparisons if c.finding == finding] for finding in ("higher", "lower"))
    lead = (higher or lower[::-1] or comparisons)[0]
    size = _size(lead.estimate, measure)
    ours, theirs = lead.setting.label, lead.against
    if lead.finding == ONE_PROBLEM:
        text = f"A benchmark with one scored problem cannot tell {ours} from {theirs} in {outcome}: {size}."
    elif lead.finding == ONE_SEED:
        text = f"One seed cannot tell {ours} from {theirs} in {outcome}: {size}. Run at least three."
    elif lead.finding != UNDECIDED:
        text = f"{ours} is {lead.finding} than {theirs} in {outcome}: {size}."
    else:
        text = f"{ours} does not clearly differ from {theirs} in {outcome}: {size}. " + (
            f"About {lead.more_seeds} more seed(s) of each would probably decide it."
            if lead.more_seeds
            else f"At that size, {MOST_SEEDS} seeds are unlikely to decide it on these problems."
        )
    if len(comparisons) == 1:
        return text
    rank = "largest clear rise" if higher else "largest clear fall" if lower else "highest"
    counts = f"{len(higher)} higher, {len(lower)} lower, {len(comparisons) - len(higher + lower)} undecided"
    return f"{text} That is the {rank} of {len(comparisons)} comparisons: {counts}."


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
    details.append(f"{seeds_text(estimate)} {'seeds' if max(estimate.seed_counts) > 1 else 'seed'}")
    if estimate.unscored > 0:
        details.append(f"up to {unscored_text(estimate.unscored)}")
    return f"{estimate.mean:{style}} ({'; '.join(details)})"


def _table(sweep: Sweep, comparisons: Sequence[Comparison], measure: Measure, outcome: str) -> Table:
    rows: list[list[Cell]] = []
    records: list[dict[str, Any]] = []
    for found in comparisons:
        more = str(found.more_seeds or f"over {MOST_SEEDS} in all") if found.finding == UNDECIDED else "-"
        cell = estimate_cell(found.estimate, measure, is_difference=True)
        rows.append([Cell(found.setting.label), Cell(found.against), cell, Cell(found.finding), Cell(more)])
        records.append(
            {"measure": outcome, "setting": found.setting.label, "baseline": found.against}
            | estimate_record(found.estimate, measure, is_difference=True)
            | {"adjusted_p": found.adjusted_p, "finding": found.finding, "more_seeds": found.more_seeds}
            | {"note": f"{sweep.scale_note} {_commits_note([found])}".strip()}
        )
    tested = sum(not math.isnan(found.adjusted_p) for found in comparisons)
    correction = (
        f"Findings are corrected by Holm's method for these {tested} comparison(s), and intervals are not. "
        "The table of all differences corrects for more, so it can be stricter."
    )
    others = [
        sweep.scale_note,
        correction if tested else "",
        SEEDS_NOTE if any(found.finding == UNDECIDED for found in comparisons) else "",
        sweep.cohorts_note,
        sweep.best_note,
        _commits_note(comparisons),
    ]
    header = [["Setting", "Against", "Difference", "Finding", "More seeds"]]
    notes = notes_for(rows, sweep.missing_runs, *others, held_out=sweep.is_held_out)
    return Table(f"{sweep.name}-answer", f"{sweep.title}: {outcome}", header, rows, 2, notes, records)


def _commits_note(comparisons: Sequence[Comparison]) -> str:
    groups = [
        (f"{c.setting.label} against {c.against}", c.setting.records + (c.baseline or c.setting).records)
        for c in comparisons
    ]
    return commits_note(groups, "averaged or compared")
