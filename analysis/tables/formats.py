"""Writes a table as Markdown, LaTeX or CSV, and escapes any text from users and models."""

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from pylatexenc.latexencode import unicode_to_latex

from samrpo.analysis.tables.table import Cell, Table, merged_headings
from samrpo.runs.columns import MANY

LATEX_NEEDS = r"% Needs \usepackage{booktabs,graphicx}, and \usepackage[T1]{fontenc} for some symbols."
SHRINK_TO_LINE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
LATEX_ROWS = 24
BLOCK_COLUMNS = 6
FORMULA_STARTS = ("=", "+", "-", "@")
MARKDOWN_SPECIAL = re.compile(
    r"""
    [\\`*|<>&$~#!]
    | \](?=[(\[:])   # A bracket that would make a link: [a](b), [a][b] or [a]: b.
    | (?<![^\W_])_   # An underscore that starts a word, as in _a,
    | _(?![^\W_])    # or that ends one. That of sa_mrpo is harmless.
    | :(?=//)        # Addresses that GitHub would link: a://b,
    | (?<=www)\.     # www.a
    | @(?=\S+\.)     # and a@b.c.
    """,
    re.VERBOSE,
)
NOT_IN_LATEX_FONTS = re.compile(r"[^ -~¡-ſ†–—]")  # noqa: RUF001
"""Matches any character but printable ASCII, the accented Latin letters, a dagger and dashes."""


def as_markdown(table: Table) -> str:
    title = f"## {markdown_text(table.title)}"
    grids = [_markdown_grid(block) for block in _narrow_blocks(table)]
    notes = [markdown_text(note) for note in table.notes]
    return "\n\n".join([title, *grids, *notes]) + "\n"


def _narrow_blocks(table: Table) -> list[Table]:
    """Split a table with many columns into several that repeat its labels. Merged headings stay together."""
    labels = table.label_columns
    values = len(table.header[-1]) - labels
    if values <= MANY or len(table.header) > 1:
        return [table]

    blocks = []
    for first in range(labels, labels + values, BLOCK_COLUMNS):
        own = slice(first, first + BLOCK_COLUMNS)
        header = [[*row[:labels], *row[own]] for row in table.header]
        rows = [[*row[:labels], *row[own]] for row in table.rows]
        blocks.append(replace(table, header=header, rows=rows))
    return blocks


def _markdown_grid(table: Table) -> str:
    headings = [_joined_heading(column) for column in zip(*table.header, strict=True)]
    return markdown_grid(headings, table.rows, None if table.prose else table.label_columns)


def markdown_grid(headings: Sequence[str], rows: Sequence[Sequence[Cell | str]], left: int | None = None) -> str:
    """Return a Markdown table. Only the first `left` columns are aligned left, or by default all."""
    alignments = ["---" if left is None or column < left else "---:" for column in range(len(headings))]
    return "\n".join(map(_markdown_row, [headings, alignments, *rows]))


def _joined_heading(column: Sequence[str]) -> str:
    """Join a column's headings into one, as a Markdown table has only one row of them."""
    return ", ".join(heading for heading in dict.fromkeys(column) if heading)


def _markdown_row(cells: Sequence[Cell | str]) -> str:
    texts = [markdown_text(str(cell)) for cell in cells]
    return f"| {' | '.join(texts)} |"


def markdown_text(text: str) -> str:
    """Return the text on one line, with a backslash before each character that Markdown would interpret."""
    return MARKDOWN_SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))


def as_latex(table: Table) -> str:
    """Return the table as LaTeX floats. A float cannot break across pages, so a large table becomes several."""
    floats: list[str] = []
    for block, first in product(_narrow_blocks(table), range(0, len(table.rows), LATEX_ROWS)):
        title = f"{table.title} (continued)" if floats else table.title
        rows = block.rows[first : first + LATEX_ROWS]
        floats.append(_latex_float(replace(block, title=title, rows=rows)))
    return "\n".join([LATEX_NEEDS, *floats])


def _latex_float(table: Table) -> str:
    width = len(table.header[-1])
    if table.prose:
        columns = rf"p{{{0.9 / width:.3f}\textwidth}}" * width
    else:
        columns = "l" * table.label_columns + "r" * (width - table.label_columns)
    lines = [
        r"\begin{table}",
        rf"\caption{{{latex_text(table.title)}}}",
        r"\centering\footnotesize",
        SHRINK_TO_LINE + "{%",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        *(line for headings in table.header[:-1] for line in _latex_spans(headings)),
        _latex_row([Cell(heading) for heading in table.header[-1]], table.prose),
        r"\midrule",
        *(_latex_row(row, table.prose) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\par\smallskip\raggedright",
        *(rf"{latex_text(note)}\par" for note in table.notes),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def latex_text(text: str) -> str:
    """Escape LaTeX, and write characters that pdfLaTeX's standard fonts lack as code points."""
    line = " ".join(text.split())
    known = NOT_IN_LATEX_FONTS.sub(lambda match: f"U+{ord(match[0]):04X}", line)
    return str(unicode_to_latex(known, unknown_char_policy="unihex", unknown_char_warning=False))


def _latex_spans(headings: Sequence[str]) -> Iterator[str]:
    """Yield a row of headings in which equal neighbours merge, and then the rules beneath them."""
    spans = []
    rules = []
    column = 1
    for heading, count in merged_headings(headings):
        spans.append(rf"\multicolumn{{{count}}}{{c}}{{{latex_text(heading)}}}")
        if heading:
            rules.append(rf"\cmidrule(lr){{{column}-{column + count - 1}}}")
        column += count
    yield " & ".join(spans) + r" \\"
    yield "".join(rules)


def _latex_row(cells: Sequence[Cell], prose: bool) -> str:
    return " & ".join(_latex_cell(cell, prose) for cell in cells) + r" \tabularnewline"


def _latex_cell(cell: Cell, prose: bool) -> str:
    text = latex_text(cell.text)
    detail = latex_text(cell.detail)
    if prose:
        return rf"\raggedright {text} {detail}"
    # In braces, a leading [ or * is not taken for an argument of the line break before it.
    if not detail:
        return f"{{{text}}}"
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{{{text}}}\\{{\tiny {detail}}}\end{{tabular}}"


def as_csv(table: Table) -> str:
    return csv_text(table.records)


def csv_text(records: Sequence[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    columns = list(dict.fromkeys(column for record in records for column in record))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    for record in records:
        writer.writerow({column: _csv_value(value) for column, value in record.items()})
    return text.getvalue()


def _csv_value(value: Any) -> Any:
    """Format a value for CSV. Text that starts like a formula gets an apostrophe, or a spreadsheet would run it."""
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:z.8g}"
    if isinstance(value, str):
        line = " ".join(value.split())
        return f"'{line}" if line.startswith(FORMULA_STARTS) else line
    return value


FORMATS = {"md": as_markdown, "tex": as_latex, "csv": as_csv}
