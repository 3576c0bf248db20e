"""A row and its cells: their text, the limits on their size, and warnings about cells that were saved wrongly."""

import json
import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from samrpo.errors import UserError
from samrpo.tasks.files.names import REFERENCES

log = logging.getLogger(__name__)

MAX_ROW_CHARACTERS = 256_000_000  # A code problem's tests can run to tens of megabytes.
MAX_NESTING = 100
MAX_COLUMNS = 1000  # Every problem gets every column, so a new key on each row would take quadratic memory.
SEARCHED_CHARACTERS = 100_000  # How much of a cell is searched for a pattern. A huge one would take seconds.
TOO_DEEP = f"lists and objects are nested beyond the limit of {MAX_NESTING} levels."

# Each mistake is a pattern that finds it in a cell, and the advice to give.
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
LOST_BACKSLASH = (
    re.compile("[\b\f][a-z]+|\t(imes|ext\\{|heta)"),  # `\frac`, read as a form feed and `rac`.
    "looks like LaTeX whose backslash was read as an escape. In JSON, write each backslash twice",
)
SPREADSHEET_VALUE = (
    # `2-Jan`, `Jan-02`, `2024-01-02 00:00:00` or `#NAME?`.
    re.compile(rf"^(\d\d?-{_MONTH}|{_MONTH}-\d\d|[\d-]{{10}} 00:00:00|#(NAME\?|VALUE!|REF!|DIV/0!|N/A))$"),
    "looks like what a spreadsheet makes of a fraction or a formula. Format the column as text and retype it",
)
DECIMAL_COMMA = (
    re.compile(r"^\s*-?\d+([.\s]\d{3})*,\d+\s*$"),  # `0,5` or `1.234,5`.
    "is read as written, so its comma is no decimal point. If it is meant as one, write a point",
)
_encode = json.JSONEncoder(ensure_ascii=False, default=lambda cell: as_text(cell)).encode
"""Writes a value as JSON. One that JSON has no type for, such as a date, is written as its text."""


class Number(float):
    """A JSON number whose spelling a float would lose, such as `1.50` or `1e400`."""

    def __init__(self, written: str) -> None:
        self.written = written


@dataclass(frozen=True, slots=True)
class Row:
    origin: str
    """Where it came from, for messages: `train.csv, line 7`."""
    cells: dict[str, Any]

    def text(self, name: str) -> str:
        """Return a cell as written: JSON if it is structured, and "" if it is missing."""
        return as_text(self.cells.get(name))

    def value(self, name: str) -> Any:
        """Return a cell as a Python value, or None if it is missing."""
        return self.cells.get(name)


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell or cell.isspace()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))  # pandas marks a missing value with NaN.


def as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, dict | list | bool | Number):
        return _as_json(cell)
    return "" if is_blank(cell) else str(cell)


def check_columns(count: int, origin: str) -> None:
    if count > MAX_COLUMNS:
        raise UserError(f"{origin}: the file has {count:,} columns, over the limit of {MAX_COLUMNS:,}.")


def check_limits(value: Any, origin: str) -> None:
    """Raise if a value is too large or too deep, or holds half of a character."""
    characters = 0
    level = [value]  # All that is nested at one depth.
    for _ in range(MAX_NESTING + 1):
        children: list[Any] = []
        for item in level:
            if isinstance(item, str):
                characters += len(item)
                if not item.isascii():
                    _check_characters(item, origin)
            elif isinstance(item, dict):
                children += item.values()
            elif isinstance(item, list | tuple):
                children += item
        characters += len(children)
        if characters > MAX_ROW_CHARACTERS:
            raise UserError(f"{origin}: the row is over the limit of {MAX_ROW_CHARACTERS:,} characters.")
        if not children:
            return
        level = children
    raise UserError(f"{origin}: {TOO_DEEP}")


def _check_characters(text: str, origin: str) -> None:
    """Raise for a lone surrogate, which tokenizers reject."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UserError(f"{origin}: {text[error.start]!a} is half of a character. Complete or remove it.") from None


def warn_about(mistake: tuple[re.Pattern[str], str], rows: Sequence[Row], columns: Sequence[str] = REFERENCES) -> None:
    """Log one warning for all the cells in these columns that show the mistake."""
    pattern, advice = mistake
    found = []
    for row, name in product(rows, columns):
        cell = row.value(name)
        match = pattern.search(cell, 0, SEARCHED_CHARACTERS) if isinstance(cell, str) else None
        if match:
            found.append((row.origin, name, match[0]))
    if found:
        origin, name, text = found[0]
        log.warning(f"{origin}: in the {name}, {text!r} {advice}. Cells like this: {len(found)}.")


def _as_json(cell: Any) -> str:
    # json.dumps has no way to write a number in a given spelling.
    if isinstance(cell, dict):
        members = (f"{_as_json(key)}: {_as_json(item)}" for key, item in cell.items())
        return "{" + ", ".join(members) + "}"
    if isinstance(cell, list):
        return "[" + ", ".join(map(_as_json, cell)) + "]"
    return cell.written if isinstance(cell, Number) else _encode(cell)
