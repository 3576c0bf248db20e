"""Lays out a paper's table, with a row of our figures above each row of published ones."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from samrpo.analysis.measures import pools_of, unscored_note
from samrpo.analysis.paper.matching import Block
from samrpo.analysis.paper.protocols import Column, PaperTable
from samrpo.analysis.paper.published import SOURCE, published
from samrpo.analysis.provenance import commits_note
from samrpo.analysis.statistics import mean_of
from samrpo.analysis.tables.table import NO_RUN, Cell, Table, estimate_cell, estimate_record, notes_for

Entry = tuple[Cell, dict[str, Any]]
"""One figure, as a cell and as columns of the CSV."""


def paper_table(paper: PaperTable, blocks: Sequence[Block]) -> Table:
    columns = [(block, column) for block in blocks for column in block.group.columns]
    sources = ["ours", "published"] if paper.is_published else ["ours"]

    rows = []
    records = []
    for benchmark, parts in _benchmark_sets(paper).items():
        for measure, source in product(paper.measures, sources):
            row = [Cell(benchmark), Cell(measure), Cell(source)]
            place = {"benchmark": benchmark, "measure": measure, "source": source}
            for block, column in columns:
                if source == "ours":
                    cell, record = _ours(block, column, measure, parts)
                else:
                    cell, record = _published(paper, block, column, measure, parts)
                row.append(cell)
                records.append(_describe(block, column) | place | record)
            rows.append(row)

    header = [
        ["", "", "", *(block.heading for block, _ in columns)],
        ["Benchmark", "Measure", "Source", *(column.heading for _, column in columns)],
    ]
    missing_runs = [missing for block in blocks for missing in block.missing_runs()]
    notes = notes_for(rows, missing_runs, *_notes(paper, blocks))
    return Table(paper.name, paper.title, header, rows, label_columns=3, notes=notes, records=records)


def _benchmark_sets(paper: PaperTable) -> dict[str, Sequence[str]]:
    """Return the benchmarks behind each section: each alone, and then their pool, or else their mean."""
    pools = pools_of(paper.benchmarks)
    sets: dict[str, Sequence[str]] = {name: [name] for name in (*paper.benchmarks, *pools)}
    if not pools:
        sets["mean"] = paper.benchmarks
    return sets


def _ours(block: Block, column: Column, name: str, benchmarks: Sequence[str]) -> Entry:
    scores = block.scores(column, name, benchmarks)
    measure = block.measure(name)
    if scores and measure:
        estimate = mean_of(scores)
        record = estimate_record(estimate, measure)
        note = commits_note([(block.label(column), block.settings[column].records)])
        if note:
            record["note"] = note
        return estimate_cell(estimate, measure), record

    has_run = column in block.settings and block.settings[column].complete
    is_against_itself = block.group.is_base and name.endswith("win rate")
    if has_run or is_against_itself:
        return Cell("-"), {"note": "does not apply"}
    return NO_RUN, {"note": NO_RUN.text}


def _published(paper: PaperTable, block: Block, column: Column, name: str, benchmarks: Sequence[str]) -> Entry:
    value = published(paper.name, block.group, column, name, benchmarks)
    digits = 0 if name == "LEN" else 1
    return Cell(f"{value:.{digits}f}"), {"mean": value, "note": SOURCE}


def _describe(block: Block, column: Column) -> dict[str, Any]:
    setting = "" if block.group.is_base else block.group.setting
    return {"model": block.group.model, "setting": setting, "method": column.method, "gamma": column.gamma}


def _notes(paper: PaperTable, blocks: Sequence[Block]) -> Iterator[str]:
    """Yield the table's notes: its sources, which runs were chosen or left out, and how they differ from the paper."""
    if paper.is_published:
        yield (
            f"Published: the authors' figures, from {SOURCE}, which has no error bars. Their means are worked out here."
        )
    else:
        yield "The paper's result tables were not available, so there are no published figures here."
    for block in blocks:
        for column, setting in block.settings.items():
            if column.gamma is None and setting.first.gamma is not None:
                yield f"{block.heading}: ours has gamma={setting.first.gamma:g}; the paper gives none."
        yield block.assumptions_note
        yield block.version_note
        if block.mismatched_keys:
            keys = ", ".join(block.mismatched_keys)
            yield f"{block.heading}: some runs do not count, as they differ from the paper in {keys}."
        if block.not_chosen:
            ids = ", ".join(run.id for run in block.not_chosen)
            yield f"{block.heading}: runs with other settings or versions appear only in their sweep's table: {ids}."

    shown = [(block.label(column), setting) for block in blocks for column, setting in block.settings.items()]
    yield unscored_note(run for _, setting in shown for run in setting.runs)
    yield commits_note((label, setting.records) for label, setting in shown)
    if paper.reward_models:
        models = " and ".join(f"{model} for {name}" for name, model in paper.reward_models.items())
        yield f"The reward models, known by their names alone, are {models}."
    if any("win rate" in measure for measure in paper.measures):
        yield "A win is a higher score than the same run had on that prompt before training. A tie counts as half."
