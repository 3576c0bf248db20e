"""A sweep's answer: what meets its goal, or its primary outcome against the baseline, as a sentence and as a table."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from samrpo.analysis.comparisons import (
    UNDECIDED,
    Difference,
    gain_from_training,
    headline_benchmarks,
)
from samrpo.analysis.goal import goal_notes, goal_sentence
from samrpo.analysis.headline import Comparison, headline_of, of_goals_winners
from samrpo.analysis.measures import Measure, scores_of
from samrpo.analysis.parts import parts_notes
from samrpo.analysis.provenance import commits_note
from samrpo.analysis.statistics import ALPHA, MOST_SEEDS, POWER, Estimate, holm, mean_of, seeds_needed
from samrpo.analysis.sweeps import Setting, Sweep
from samrpo.analysis.tables.table import (
    Cell,
    Table,
    estimate_cell,
    estimate_record,
    notes_for,
)
from samrpo.text import join_sentences

SEEDS_NOTE = (
    f"More seeds: how many to add to each setting for an {POWER:.0%} chance of a clear difference, if its size and "
    "spread are as they look now. From a few seeds, that is a rough guide."
)


@dataclass(frozen=True)
class Answer:
    sentence: str
    table: Table | None = None
    """None if there is nothing to compare."""
    notes: Sequence[str] = ()
    """The runs that ended under a floor, and the Pareto front."""


def answer_of(sweep: Sweep, differences: Sequence[Difference]) -> Answer:
    """Answer the sweep's goal, or else compare its settings. A goal and a chosen outcome get an answer each."""
    compared = _compared(sweep, differences)
    of_goal = goal_sentence(sweep)
    sentences = [of_goal, *of_goals_winners(sweep, differences)]
    if sweep.metric or not of_goal:
        sentences.append(compared.sentence)
    notes = [note for note in (*goal_notes(sweep), sweep.stops_note) if note]
    return Answer(join_sentences(sentences), compared.table, notes)


def _compared(sweep: Sweep, differences: Sequence[Difference]) -> Answer:
    """Compare the settings in the primary outcome. If none can be compared, give each one's mean."""
    if not sweep.outcomes:
        return Answer("No run has a score." if sweep.complete else "No run is complete yet.")
    measure = sweep.outcomes[0]
    benchmark, benchmarks = headline_benchmarks(sweep, measure)
    source = benchmark if sweep.is_held_out else f"{benchmark}; not held out"
    outcome = f"{measure.name} ({source})"

    comparisons = _comparisons(sweep, differences, measure)
    if comparisons:
        sentence = headline_of(sweep, differences, comparisons, outcome)
        return Answer(sentence, _table(sweep, comparisons, measure, outcome))

    means = []
    for setting in sweep.settings:
        scores = scores_of(setting.complete, measure, benchmarks)
        if scores:
            means.append(f"{setting.label} has {estimate_cell(mean_of(scores), measure)}")
    text = "; ".join(means) or "no problem has a score"
    return Answer(f"There is nothing to compare in {outcome}: {text}.")


def _comparisons(sweep: Sweep, differences: Sequence[Difference], measure: Measure) -> list[Comparison]:
    """Return the primary outcome's comparisons, highest first. Without any, compare each setting with its step 0."""
    primary = [one for one in differences if one.is_primary]
    rows: list[tuple[Setting, Setting | None, Estimate]] = [(d.setting, d.baseline, d.estimate) for d in primary]
    adjusted = [one.adjusted_p for one in primary]
    if not rows and sweep.is_held_out:
        _, benchmarks = headline_benchmarks(sweep, measure)
        rows = [(setting, None, gain) for setting, gain in _gains(sweep, measure, benchmarks)]
        adjusted = holm([estimate.p for _, _, estimate in rows])

    # For one more difference to become clear, Holm's method needs its p-value to be under this level.
    undecided = sum(p >= ALPHA for p in adjusted)
    alpha = ALPHA / max(1, undecided)
    comparisons = [
        Comparison(setting, baseline, estimate, p, seeds_needed(estimate, alpha))
        for (setting, baseline, estimate), p in zip(rows, adjusted, strict=True)
    ]
    return sorted(comparisons, key=lambda comparison: -comparison.estimate.mean)


def _gains(sweep: Sweep, measure: Measure, benchmarks: Sequence[str]) -> Iterator[tuple[Setting, Estimate]]:
    """Yield each trained setting, and its difference from its own step 0."""
    for setting in sweep.settings:
        if not setting.first.steps:
            continue
        gain = gain_from_training(setting.complete, measure, benchmarks)
        if gain:
            yield setting, gain


def _table(sweep: Sweep, comparisons: Sequence[Comparison], measure: Measure, outcome: str) -> Table:
    header = [["Setting", "Against", "Difference", "Finding", "More seeds"]]
    rows = [_row(comparison, measure) for comparison in comparisons]
    records = [_record(sweep, comparison, measure, outcome) for comparison in comparisons]

    tested = sum(not math.isnan(comparison.adjusted_p) for comparison in comparisons)
    correction = f"Findings are corrected by Holm's method for these {tested} comparison(s), and intervals are not."
    others = [
        sweep.scale_note,
        *parts_notes(sweep.complete, [measure]),
        correction if tested else "",
        SEEDS_NOTE if any(comparison.finding == UNDECIDED for comparison in comparisons) else "",
        sweep.cohorts_note,
        sweep.best_note,
        _commits_note(comparisons),
    ]
    notes = notes_for(rows, sweep.missing_runs, *others, held_out=sweep.is_held_out)
    title = f"{sweep.title}: {outcome}"
    return Table(f"{sweep.name}-answer", title, header, rows, label_columns=2, notes=notes, records=records)


def _row(comparison: Comparison, measure: Measure) -> list[Cell]:
    if comparison.finding != UNDECIDED:
        more_seeds = "-"
    elif comparison.more_seeds:
        more_seeds = str(comparison.more_seeds)
    else:
        more_seeds = f"over {MOST_SEEDS} in all"
    size = estimate_cell(comparison.estimate, measure, is_difference=True)
    return [Cell(comparison.setting.label), Cell(comparison.against), size, Cell(comparison.finding), Cell(more_seeds)]


def _record(sweep: Sweep, comparison: Comparison, measure: Measure, outcome: str) -> dict[str, Any]:
    return {
        "measure": outcome,
        "setting": comparison.setting.label,
        "baseline": comparison.against,
        **estimate_record(comparison.estimate, measure, is_difference=True),
        "adjusted_p": comparison.adjusted_p,
        "finding": comparison.finding,
        "more_seeds": comparison.more_seeds,
        "note": f"{sweep.scale_note} {_commits_note([comparison])}".strip(),
    }


def _commits_note(comparisons: Sequence[Comparison]) -> str:
    groups = []
    for comparison in comparisons:
        records = comparison.setting.records
        if comparison.baseline:
            records = records + comparison.baseline.records
        groups.append((f"{comparison.setting.label} against {comparison.against}", records))
    return commits_note(groups, "averaged or compared")
