"""Writes a table as Markdown, LaTeX or CSV, and escapes any text from users and models."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from pylatexenc.latexencode import unicode_to_latex

from samrpo.analysis.tables.table import Cell, Table

LATEX_NEEDS = r"% Needs \usepackage{booktabs,graphicx}, and \usepackage[T1]{fontenc} for some symbols."
LATEX_ROWS = 24
FORMULA_STARTS = ("=", "+", "-", "@")


def as_markdown(table: Table) -> str:
    header = [", ".join(filter(None, dict.fromkeys(column))) for column in zip(*table.header, strict=True)]
    rule = ["---" if column < table.label_columns or table.prose else "---:" for column in range(len(header))]
    head, *body = ([markdown_text(str(cell)) for cell in row] for row in (header, *table.rows))
    grid = "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))
    return "\n\n".join([f"## {markdown_text(table.title)}", grid, *map(markdown_text, table.notes)]) + "\n"


def markdown_text(text: str) -> str:
    """Escape Markdown. Leave brackets that cannot start a link, and underscores within words, which are harmless."""
    special = r"[\\`*|<>&$~#!]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@(?=\S+\.)"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))


def as_latex(table: Table) -> str:
    """Return the table as LaTeX floats. A float cannot break across pages, so a long table becomes several."""
    floats = [
        replace(table, rows=table.rows[first : first + LATEX_ROWS], title=table.title + " (continued)" * bool(first))
        for first in range(0, len(table.rows), LATEX_ROWS)
    ]
    return "\n".join([LATEX_NEEDS, *map(_latex_float, floats)])


def _latex_float(table: Table) -> str:
    width = len(table.header[-1])
    paragraph = rf"p{{{0.9 / width:.3f}\textwidth}}"
    columns = paragraph * width if table.prose else "l" * table.label_columns + "r" * (width - table.label_columns)
    lines = [
        r"\begin{table}",
        rf"\caption{{{latex_text(table.title)}}}",
        r"\centering\footnotesize",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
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
    known = re.sub(r"[^ -~¡-ſ†–—]", lambda match: f"U+{ord(match[0]):04X}", " ".join(text.split()))  # noqa: RUF001
    return str(unicode_to_latex(known, unknown_char_policy="unihex", unknown_char_warning=False))


def _latex_spans(headings: Sequence[str]) -> Iterator[str]:
    spans, rules, column = [], [], 1
    for heading, equal in groupby(headings):
        count = len(list(equal))
        spans.append(rf"\multicolumn{{{count}}}{{c}}{{{latex_text(heading)}}}")
        rules += [rf"\cmidrule(lr){{{column}-{column + count - 1}}}"] if heading else []
        column += count
    yield " & ".join(spans) + r" \\"
    yield "".join(rules)


def _latex_row(cells: Sequence[Cell], prose: bool) -> str:
    def form(cell: Cell) -> str:
        text, detail = latex_text(cell.text), latex_text(cell.detail)
        if prose:
            return rf"\raggedright {text} {detail}"
        # In braces, a leading [ or * is not taken for an argument of the line break before it.
        return (
            rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{{{text}}}\\{{\tiny {detail}}}\end{{tabular}}"
            if detail
            else f"{{{text}}}"
        )

    return " & ".join(map(form, cells)) + r" \tabularnewline"


def as_csv(table: Table) -> str:
    text = io.StringIO()
    columns = list(dict.fromkeys(column for record in table.records for column in record))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _csv_value(value) for column, value in record.items()} for record in table.records)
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
