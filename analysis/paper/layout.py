"""Lays out a paper's table, with a row of our figures above each row of published ones."""

from collections.abc import Iterator, Sequence
from typing import Any

from samrpo.analysis.measures import pools_of, unscored_note
from samrpo.analysis.paper.matching import Block
from samrpo.analysis.paper.protocols import Column, PaperTable
from samrpo.analysis.paper.published import SOURCE, published
from samrpo.analysis.provenance import commits_note
from samrpo.analysis.statistics import mean_of
from samrpo.analysis.tables.table import NO_RUN, Cell, Table, estimate_cell, estimate_record, notes_for

Entry = tuple[Cell, dict[str, Any]]


def paper_table(paper: PaperTable, blocks: Sequence[Block]) -> Table:
    columns = [(block, column) for block in blocks for column in block.group.columns]
    has_published = paper.name.startswith("table")
    rows, records = [], []
    for benchmark, parts in _benchmark_sets(paper).items():
        for measure in paper.measures:
            sources = {"ours": [_ours(block, column, measure, parts) for block, column in columns]}
            if has_published:
                sources["published"] = [_published(paper, block, column, measure, parts) for block, column in columns]
            for source, entries in sources.items():
                rows.append([Cell(benchmark), Cell(measure), Cell(source), *(cell for cell, _ in entries)])
                place = {"benchmark": benchmark, "measure": measure, "source": source}
                pairs = zip(columns, entries, strict=True)
                records += [_describe(*column) | place | record for column, (_, record) in pairs]
    header = [
        ["", "", "", *(block.heading for block, _ in columns)],
        ["Benchmark", "Measure", "Source", *(column.heading for _, column in columns)],
    ]
    origin = (
        f"Published: the authors' figures, from {SOURCE}, which has no error bars. Their means are worked out here."
        if has_published
        else "The paper's result tables were not available, so there are no published figures here."
    )
    missing_runs = [missing for block in blocks for missing in block.missing_runs()]
    notes = notes_for(rows, missing_runs, origin, *_notes(paper, blocks))
    return Table(paper.name, paper.title, header, rows, 3, notes, records)


def _benchmark_sets(paper: PaperTable) -> dict[str, Sequence[str]]:
    pools = {pool: [pool] for pool in pools_of(paper.benchmarks)}
    return {**{name: [name] for name in paper.benchmarks}, **(pools or {"mean": paper.benchmarks})}


def _ours(block: Block, column: Column, name: str, benchmarks: Sequence[str]) -> Entry:
    scores, measure = block.scores(column, name, benchmarks), block.measure(name)
    if scores and measure:
        estimate = mean_of(scores)
        note = commits_note([(block.label(column), block.settings[column].records)])
        return estimate_cell(estimate, measure), estimate_record(estimate, measure) | ({"note": note} if note else {})
    has_run = column in block.settings and block.settings[column].complete
    cell = Cell("-") if has_run or (block.group.is_base and name.endswith("win rate")) else NO_RUN
    return cell, {"note": NO_RUN.text if cell is NO_RUN else "does not apply"}


def _published(paper: PaperTable, block: Block, column: Column, name: str, benchmarks: Sequence[str]) -> Entry:
    value = published(paper.name, block.group, column, name, benchmarks)
    return Cell(f"{value:.{0 if name == 'LEN' else 1}f}"), {"mean": value, "note": SOURCE}


def _describe(block: Block, column: Column) -> dict[str, Any]:
    setting = "" if block.group.is_base else block.group.setting
    return {"model": block.group.model, "setting": setting, "method": column.method, "gamma": column.gamma}


def _notes(paper: PaperTable, blocks: Sequence[Block]) -> Iterator[str]:
    """Yield the table's notes: which runs were chosen or left out, and how they differ from the paper."""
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
    runs = [run for block in blocks for setting in block.settings.values() for run in setting.runs]
    yield unscored_note(runs)
    yield commits_note((block.label(c), setting.records) for block in blocks for c, setting in block.settings.items())
    if paper.reward_models:
        models = " and ".join(f"{model} for {name}" for name, model in paper.reward_models.items())
        yield f"The reward models, known by their names alone, are {models}."
    if any("win rate" in measure for measure in paper.measures):
        yield "A win is a higher score than the same run had on that prompt before training. A tie counts as half."
