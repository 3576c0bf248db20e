"""Builds a report's tables and comparisons. `write` and `tracking` publish them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from samrpo.analysis.answer import Answer, answer_of
from samrpo.analysis.choices import select_runs, with_choices
from samrpo.analysis.comparisons import Difference, differences_in
from samrpo.analysis.paper.claims import Verdict, claims_table
from samrpo.analysis.paper.layout import paper_table
from samrpo.analysis.paper.matching import Block, match_runs
from samrpo.analysis.paper.protocols import PAPER_TABLES
from samrpo.analysis.results import Results
from samrpo.analysis.sweeps import Sweep, sweeps_of
from samrpo.analysis.tables.settings import settings_table
from samrpo.analysis.tables.sweep import parts_table, tables_of
from samrpo.analysis.tables.table import Table
from samrpo.analysis.tables.take_off import take_off_table


@dataclass(frozen=True)
class Section:
    """One sweep's part of a report."""

    sweep: Sweep
    differences: Sequence[Difference]
    tables: Sequence[Table]
    """The scores, and then the differences, pass@k and `parts` if the sweep has them."""
    answer: Answer
    take_off: Table | None
    parts: Table | None
    settings: Table

    @property
    def all_tables(self) -> list[Table]:
        return [table for table in (self.answer.table, self.take_off, *self.tables, self.settings) if table]


@dataclass(frozen=True)
class Report:
    results: Results
    claims: Table
    paper_tables: Sequence[Table]
    ablation: Block
    """The runs behind Table 4, and so behind Figure 2."""
    sections: Sequence[Section]
    papers_run: Sequence[Table]
    """The claims and the papers' tables that have runs, or that say why some runs do not count."""
    conditions: Sequence[str] = ()
    """The `--where` flags that chose the runs."""

    @property
    def tables(self) -> list[Table]:
        of_sweeps = [table for section in self.sections for table in section.all_tables]
        return [*self.papers_run, *of_sweeps]


def build_report(
    results: Results,
    baseline: str | None = None,
    metric: str | None = None,
    where: Sequence[str] = (),
    goal: Mapping[str, Any] | None = None,
) -> Report:
    """Compare the runs with one another, and with the papers. The options are the flags of `samrpo report`."""
    results = replace(results, runs=select_runs(results.runs, where))
    sweeps = with_choices(sweeps_of(results.runs), baseline, metric, goal)
    sections = [_section(sweep) for sweep in sweeps]

    blocks = {paper.name: match_runs(paper, results.runs) for paper in PAPER_TABLES}
    claims = claims_table(blocks)
    paper_tables = [paper_table(paper, blocks[paper.name]) for paper in PAPER_TABLES]

    papers_run = []
    if any(record["verdict"] != Verdict.NOT_RUN for record in claims.records):
        papers_run.append(claims)
    for table in paper_tables:
        if any(block.settings or block.mismatched_keys for block in blocks[table.name]):
            papers_run.append(table)

    ablation = blocks["table4"][-1]
    return Report(results, claims, paper_tables, ablation, sections, papers_run, where)


def _section(sweep: Sweep) -> Section:
    differences = differences_in(sweep)
    tables = tables_of(sweep, differences)
    parts = parts_table(sweep)
    if parts:
        tables.append(parts)
    answer = answer_of(sweep, differences)
    return Section(sweep, differences, tables, answer, take_off_table(sweep), parts, settings_table(sweep))
