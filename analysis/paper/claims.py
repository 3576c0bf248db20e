"""Tests the SA-MRPO paper's claims: each has a published value, a value from our runs, and a verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from samrpo.analysis.paper.matching import Block
from samrpo.analysis.paper.protocols import CODE, GAMMAS, MATH, PAPER_TABLES, Column
from samrpo.analysis.paper.published import SOURCE, published
from samrpo.analysis.provenance import commits_note
from samrpo.analysis.statistics import ALPHA, Estimate, contrast, holm
from samrpo.analysis.tables.table import Cell, Table

Blocks = Mapping[str, Sequence[Block]]
"""Our runs for each of the papers' tables, by the table's name."""


class Verdict(StrEnum):
    REPRODUCED = "reproduced"
    NOT_REPRODUCED = "not reproduced"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Effect:
    """A weighted sum of a table's cells, as published and in our runs."""

    table: str
    measure: str
    benchmarks: Sequence[str]
    terms: Sequence[tuple[float, Block, Column]]

    @property
    def published(self) -> float:
        return sum(
            weight * published(self.table, block.group, column, self.measure, self.benchmarks)
            for weight, block, column in self.terms
        )

    def ours(self) -> Estimate | None:
        """Return our estimate, or None if a cell has no run, or the cells have no scored problem in common."""
        terms = []
        for weight, block, column in self.terms:
            scores = block.scores(column, self.measure, self.benchmarks)
            if not scores:
                return None
            terms.append((weight, scores))
        estimate = contrast(terms)
        return estimate if estimate.seeds else None


class Gains(NamedTuple):
    """SA-MRPO minus GDPO in one table: for each cell, and averaged over the cells."""

    cells: Sequence[Effect]
    mean: Effect


@dataclass(frozen=True)
class Claim:
    statement: str
    effects: Sequence[Effect]
    theirs: str
    """The published value, as text."""
    judge: Callable[[Sequence[Estimate]], tuple[str, Verdict]]
    """Given our estimate of each effect, returns our value as text, and the verdict."""

    def outcome(self) -> tuple[str, Verdict]:
        """Return our value as text, and the verdict."""
        estimates = [effect.ours() for effect in self.effects]
        found = [estimate for estimate in estimates if estimate]
        if not found:
            return "no run", Verdict.NOT_RUN
        if len(found) < len(estimates):
            return "some of its runs are missing", Verdict.NOT_RUN

        ours, verdict = self.judge(found)
        if not all(estimate.seed_variance_known for estimate in found):
            return f"{ours}; n=1, so seed variance is unknown", Verdict.INCONCLUSIVE
        seeds = min(estimate.seeds for estimate in found)
        return f"{ours}; n={seeds}", verdict

    def commits_note(self) -> str:
        """Return the note on commits for a claim that was run."""
        settings = {block.settings[column] for effect in self.effects for _, block, column in effect.terms}
        records = [record for setting in settings for record in setting.records]
        return commits_note([(f'"{self.statement}"', records)], "averaged or compared")


def claims_of(blocks: Blocks) -> list[Claim]:
    ablation = blocks["table4"][-1]

    def over_gamma(measure: str, weights: Mapping[float, float]) -> Effect:
        """Return a weighted sum of Table 4's columns, given each gamma's weight."""
        terms = [(weight, ablation, Column("sa_mrpo", gamma)) for gamma, weight in weights.items()]
        return Effect("table4", measure, MATH, terms)

    adaptive = _gains(blocks, "table2", "accuracy", MATH)
    over_zero = {f"gamma={gamma:g}": over_gamma("accuracy", {gamma: 1, 0.0: -1}) for gamma in GAMMAS if gamma != 0}
    best = {f"over {gamma:g}": over_gamma("accuracy", {0.5: 1, gamma: -1}) for gamma in GAMMAS if gamma != 0.5}
    # A least-squares slope is a weighted sum too. The gammas' mean is 0.5.
    sum_of_squares = sum((gamma - 0.5) ** 2 for gamma in GAMMAS)
    slope = {gamma: (gamma - 0.5) / sum_of_squares for gamma in GAMMAS}
    return [
        _wins("Math: SA-MRPO beats GDPO in 12 of 15 cells", _gains(blocks, "table1", "accuracy", MATH), 12),
        _wins("Adaptive reasoning: it beats GDPO on all five benchmarks", adaptive, 5),
        _size("Adaptive reasoning: it gains 3.8 points on average", adaptive.mean),
        _wins("Code: it beats GDPO on three of four benchmarks", _gains(blocks, "table3", "PASS", CODE), 3),
        _all_positive("On the five-benchmark mean, every positive gamma beats 0", over_zero),
        _all_positive("On the five-benchmark mean, gamma 0.5 is best", best),
        _all_positive("EXCEED rises with gamma", {"slope": over_gamma("EXCEED", slope)}),
    ]


def claims_table(blocks: Blocks) -> Table:
    rows = []
    records = []
    notes = _notes(blocks)
    for claim in claims_of(blocks):
        ours, verdict = claim.outcome()
        record = {"claim": claim.statement, "published": claim.theirs, "ours": ours, "verdict": verdict.value}
        rows.append([Cell(text) for text in record.values()])
        note = "" if verdict == Verdict.NOT_RUN else claim.commits_note()
        if note:
            notes.append(note)
            record["note"] = note
        records.append(record)
    header = [["Claim", "Published", "Ours", "Verdict"]]
    title = "The SA-MRPO paper's claims"
    return Table("claims", title, header, rows, label_columns=1, notes=notes, records=records, prose=True)


def _notes(blocks: Blocks) -> list[str]:
    """Return the notes on where the values come from, and on how our runs depart from the paper's."""
    notes = [
        f"Published values are recomputed from the tables of {SOURCE}. Differences are in points.",
        "Ours have 95% intervals that count both seeds and problems. Only runs with the paper's models, data and "
        "stated settings count; small-scale runs never do.",
    ]
    involved = [block for paper in PAPER_TABLES if paper.is_published for block in blocks[paper.name]]
    for block in involved:
        for note in (block.assumptions_note, block.version_note):
            if note and note not in notes:
                notes.append(note)
    missing = [run for block in involved for run in block.missing_runs()]
    if missing:
        notes.append(f"Not counted: {'; '.join(missing)}.")
    return notes


def _gains(blocks: Blocks, table: str, measure: str, benchmarks: Sequence[str]) -> Gains:
    trained = [block for block in blocks[table] if not block.group.is_base]

    def gain(among: Sequence[Block], on: Sequence[str]) -> Effect:
        weights = {"gdpo": -1 / len(among), "sa_mrpo": 1 / len(among)}
        terms = [(weights[column.method], block, column) for block in among for column in block.group.columns]
        return Effect(table, measure, on, terms)

    cells = [gain([block], [benchmark]) for block in trained for benchmark in benchmarks]
    return Gains(cells, mean=gain(trained, benchmarks))


def _wins(statement: str, gains: Gains, claimed: int) -> Claim:
    """Build a claim that SA-MRPO wins in `claimed` cells.

    It holds if that many cells win and the mean gain's interval is above 0. It fails if too many cells, or the mean,
    are significantly negative.
    """
    effects = [*gains.cells, gains.mean]

    def judge(estimates: Sequence[Estimate]) -> tuple[str, Verdict]:
        *cells, mean = estimates  # In the order of `effects`.
        wins = sum(cell.mean > 0 for cell in cells)
        clear_wins = sum(cell.low > 0 for cell in cells)
        possible_wins = sum(cell.high > 0 for cell in cells)
        text = f"{wins} of {len(cells)} [{clear_wins}, {possible_wins}]; mean {_with_interval(mean)}"

        # The cells and their mean are corrected together, as one family of tests.
        *is_cell_lost, is_mean_lost = _significantly_negative(estimates)
        cells_not_lost = is_cell_lost.count(False)
        if is_mean_lost or cells_not_lost < claimed:
            return text, Verdict.NOT_REPRODUCED
        if wins >= claimed and mean.low > 0:
            return text, Verdict.REPRODUCED
        return text, Verdict.INCONCLUSIVE

    their_wins = sum(cell.published > 0 for cell in gains.cells)
    theirs = f"{their_wins} of {len(gains.cells)}; mean {gains.mean.published:+.2f}"
    return Claim(statement, effects, theirs, judge)


def _size(statement: str, effect: Effect) -> Claim:
    """Build a claim about a gain's size.

    It holds if the interval is above 0 and reaches the published gain. It fails if the interval ends below that gain.
    """

    def judge(estimates: Sequence[Estimate]) -> tuple[str, Verdict]:
        (gain,) = estimates
        text = _with_interval(gain)
        if gain.high < effect.published:
            return text, Verdict.NOT_REPRODUCED
        if gain.low > 0:
            return text, Verdict.REPRODUCED
        return text, Verdict.INCONCLUSIVE

    return Claim(statement, [effect], f"{effect.published:+.2f}", judge)


def _all_positive(statement: str, effects: Mapping[str, Effect]) -> Claim:
    """Build a claim that every effect is positive.

    It holds if every interval is above 0, which needs no correction. It fails if any effect is significantly negative.
    """

    def listed(values: Sequence[str]) -> str:
        return "; ".join(f"{name}: {value}" for name, value in zip(effects, values, strict=True))

    def judge(estimates: Sequence[Estimate]) -> tuple[str, Verdict]:
        text = listed([_with_interval(estimate) for estimate in estimates])
        if any(_significantly_negative(estimates)):
            return text, Verdict.NOT_REPRODUCED
        if all(estimate.low > 0 for estimate in estimates):
            return text, Verdict.REPRODUCED
        return text, Verdict.INCONCLUSIVE

    theirs = listed([f"{effect.published:+.2f}" for effect in effects.values()])
    return Claim(statement, list(effects.values()), theirs, judge)


def _significantly_negative(estimates: Sequence[Estimate]) -> list[bool]:
    adjusted = holm([estimate.p for estimate in estimates])
    return [estimate.mean < 0 and p < ALPHA for estimate, p in zip(estimates, adjusted, strict=True)]


def _with_interval(estimate: Estimate) -> str:
    span = f"[{estimate.low:+z.2f}, {estimate.high:+z.2f}]" if estimate.has_interval else "(no interval)"
    return f"{estimate.mean:+z.2f} {span}"
