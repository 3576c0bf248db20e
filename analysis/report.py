"""Builds a report's tables and comparisons. `write` and `tracking` publish them."""

from collections.abc import Sequence
from dataclasses import dataclass

from samrpo.analysis.comparisons import Difference, differences_in
from samrpo.analysis.paper.claims import claims_table
from samrpo.analysis.paper.layout import paper_table
from samrpo.analysis.paper.matching import Block, match_runs
from samrpo.analysis.paper.protocols import PAPER_TABLES
from samrpo.analysis.results import Results
from samrpo.analysis.sweeps import Sweep, sweeps_of
from samrpo.analysis.tables.sweep import tables_of
from samrpo.analysis.tables.table import Table


@dataclass(frozen=True)
class Section:
    sweep: Sweep
    differences: Sequence[Difference]
    tables: Sequence[Table]


@dataclass(frozen=True)
class Report:
    results: Results
    claims: Table
    paper_tables: Sequence[Table]
    ablation: Block
    """The runs behind Table 4, and so behind Figure 2."""
    sections: Sequence[Section]

    @property
    def tables(self) -> list[Table]:
        return [self.claims, *self.paper_tables, *(table for section in self.sections for table in section.tables)]


def build_report(results: Results) -> Report:
    blocks = {table.name: match_runs(table, results.runs) for table in PAPER_TABLES}
    sections = []
    for sweep in sweeps_of(results.runs):
        differences = differences_in(sweep)
        sections.append(Section(sweep, differences, tables_of(sweep, differences)))
    tables = [paper_table(table, blocks[table.name]) for table in PAPER_TABLES]
    return Report(results, claims_table(blocks), tables, blocks["table4"][-1], sections)
