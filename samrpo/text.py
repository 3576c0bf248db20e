"""Plain-text tables, durations and excerpts, which read the same in a terminal, a log and a README."""

import json
from collections.abc import Iterable, Sequence


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Return the rows as lines, with each column padded to its widest cell."""
    columns = zip(*rows, strict=True)
    widths = [max(len(cell) for cell in column) for column in columns]
    lines = []
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def printable(text: str, kept: str = "") -> str:
    """Escape the characters with which a text could break a line or control the terminal, but for those `kept`."""
    return "".join(one if one.isprintable() or one in kept else json.dumps(one)[1:-1] for one in text)


def join_sentences(sentences: Iterable[str]) -> str:
    """Join the sentences that are not empty."""
    return " ".join(filter(None, sentences))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def without_middle(text: str, most: int) -> str:
    """Shorten a text of more than `most` characters by removing its middle, since an answer is at the end."""
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
