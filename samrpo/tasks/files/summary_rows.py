"""Leave out the rows of units and totals that a spreadsheet has around its data."""

import logging
import math
import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from samrpo.tasks.files.cells import Row

log = logging.getLogger(__name__)

# Total, Subtotal:, Average, Total (40 rows), Total: 40 questions
_TOTAL = re.compile(
    r"(?i)((grand |sub-? ?)?totals?|sum|average|mean|count|summe|gesamt|totale|合计|总计|合計):?"
    r"|total( \(\d+ \w+\)|: \d+ \w+)"
)
# A blank or a dash, n/a, text, (kg), [m/s]
_UNIT = re.compile(r"(?i)[-\u2013\u2014]?|n/a|(free )?text|str(ing)?|units?|[(\[]([^\W\d]|[ /%°$€£]){1,12}[)\]]")
# 7, -1,234.5, $20, 15%
_NUMBER = re.compile(r"[-+$€£]*\d[\d., ]{0,100}%?")
# kg, cm3
_BARE_UNIT = re.compile(r"\D{1,12}[23]?")


def without_units(rows: Sequence[Row], for_prompt: Sequence[str]) -> list[Row]:
    """Leave out each file's first row if it holds only units and placeholders."""
    kept = []
    for first, *rest in _by_file(rows):
        if rest and all(_is_unit(name, first, rest[0], name in for_prompt) for name in first.cells):
            _report(first, "units")
        else:
            kept.append(first)
        kept += rest
    return kept


def without_totals(rows: Sequence[Row], for_prompt: Sequence[str]) -> list[Row]:
    """Leave out rows of only numbers and a label such as `Total`, if they add up those above or end their file."""
    return [row for file in _by_file(rows) for row in _file_without_totals(file, for_prompt)]


def _file_without_totals(rows: Sequence[Row], for_prompt: Sequence[str]) -> list[Row]:
    data: list[Row] = []
    section_start = 0  # A subtotal adds up only the rows since the last one.
    for row in rows:
        if _looks_like_total(row, for_prompt) and (_adds_up(row, data[section_start:]) or _adds_up(row, data)):
            _report(row, "totals")
            section_start = len(data)
        else:
            data.append(row)

    if not for_prompt:  # In a row for an environment, `sum` beside a number may well be data.
        return data
    while len(data) > 1 and _looks_like_total(data[-1], for_prompt) and not _are_single_words(data, for_prompt):
        _report(data.pop(), "totals")
    return data


def _by_file(rows: Sequence[Row]) -> list[list[Row]]:
    def file_of(row: Row) -> str:
        file, _, _ = row.origin.rpartition(",")
        return file

    return [list(of_one_file) for _, of_one_file in groupby(rows, file_of)]


def _is_unit(name: str, row: Row, next_row: Row, is_prompt: bool) -> bool:
    """Return whether a cell is a unit or a placeholder. A short word counts only above a number."""
    text = row.text(name).strip()
    if _UNIT.fullmatch(text):
        return True
    return not is_prompt and _is_number(next_row.text(name)) and bool(_BARE_UNIT.fullmatch(text))


def _is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text.strip()))


def _looks_like_total(row: Row, for_prompt: Sequence[str]) -> bool:
    """Return whether a row has only numbers and a label such as `Total`, and no prompt but that label."""
    if any(_is_prompt(row.value(name)) for name in for_prompt):
        return False
    texts = [row.text(name).strip() for name in row.cells]
    label = "".join(text for text in texts if not _is_number(text))
    return bool(_TOTAL.fullmatch(label))


def _is_prompt(cell: Any) -> bool:
    if not isinstance(cell, str):
        return bool(cell)
    text = cell.strip()
    return bool(text) and not _TOTAL.fullmatch(text)


def _are_single_words(rows: Sequence[Row], for_prompt: Sequence[str]) -> bool:
    """Return whether every prompt is one word, so that `Total` could be a prompt too."""
    prompts = ("".join(row.text(name) for name in for_prompt) for row in rows)
    # A word has three or more characters, of which the first two may be anything.
    return all(prompt[2:].isalpha() for prompt in prompts)


def _adds_up(total: Row, above: Sequence[Row]) -> bool:
    """Return whether a row has numbers, and each is the sum of its column in two or more rows above."""
    numeric = [name for name in total.cells if _is_number(total.text(name))]
    if len(above) < 2 or not numeric:
        return False
    try:
        return all(math.isclose(_column_sum(above, name), _number(total, name)) for name in numeric)
    except ValueError:
        return False


def _column_sum(rows: Sequence[Row], name: str) -> float:
    return sum(_number(row, name) for row in rows)


def _number(row: Row, name: str) -> float:
    digits = row.text(name).replace(",", "").strip(" $€£%")
    return float(digits or 0)


def _report(row: Row, kind: str) -> None:
    cells = ", ".join(row.text(name) for name in row.cells)
    log.warning(f"{row.origin} is left out, as a row of {kind}: {cells[:60]}")
