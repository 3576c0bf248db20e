"""Lays out rows of text so that they fit the terminal. Rows that fit already are only aligned."""

import shutil
import textwrap
from collections.abc import Sequence
from itertools import zip_longest

from samrpo.text import aligned, printable

COLUMNS = 100
"""The width where there is no terminal, as in a job's log."""
GAP = 2
NARROWEST = 8
PARTS_SHOWN = 5
"""How many of a reward's parts a terminal shows."""

Rows = Sequence[Sequence[str]]


def in_blocks(rows: Rows, label_columns: int) -> str:
    """Return the rows as blocks, one under another, each with the labels and as many other columns as fit."""
    columns = list(zip(*_printable(rows), strict=True))
    labels = columns[:label_columns]
    blocks = [columns[: label_columns + 1]]
    for column in columns[label_columns + 1 :]:
        first, *others = _widths([*blocks[-1], column])
        # A long label is continued on further lines, or it would leave each block only one column.
        if _excess([min(first, line_width() // 2), *others]) > 0:
            blocks.append([*labels, column])
        else:
            blocks[-1].append(column)
    return "\n\n".join(wrapped(list(zip(*block, strict=True))) for block in blocks)


def wrapped(rows: Rows) -> str:
    """Return the rows with the widest columns narrowed until they fit, and their cells continued on further lines."""
    rows = _printable(rows)
    widths = _widths(list(zip(*rows, strict=True)))
    while _excess(widths) > 0 and max(widths) > NARROWEST:
        widths[widths.index(max(widths))] -= 1

    lines: list[Sequence[str]] = []
    for row in rows:
        cells = [_lines(cell, width) for cell, width in zip(row, widths, strict=True)]
        lines += zip_longest(*cells, fillvalue="")
    return aligned(lines)


def _lines(cell: str, width: int) -> list[str]:
    if len(cell) <= width:
        return [cell]
    return textwrap.wrap(cell, width, subsequent_indent="  ", break_on_hyphens=False)


def _widths(columns: Rows) -> list[int]:
    return [max(map(len, column)) for column in columns]


def _excess(widths: Sequence[int]) -> int:
    """Return by how many characters columns of these widths overrun the terminal."""
    return sum(widths) + GAP * (len(widths) - 1) - line_width()


def line_width() -> int:
    return shutil.get_terminal_size((COLUMNS, 0)).columns


def _printable(rows: Rows) -> Rows:
    return [[printable(cell) for cell in row] for row in rows]
