"""Read JSON and JSON Lines, under either extension. Numbers keep their spelling, and errors name the line."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from samrpo.errors import UserError
from samrpo.tasks.files import names
from samrpo.tasks.files.cells import TOO_DEEP, Number, Row, check_limits
from samrpo.tasks.files.text import lines_of

MAX_LITERAL_TOKENS = 1_000_000
_SEPARATOR = re.compile(r"[\s,\ufeff]*")
"""What may lie between two values."""
_STRING = re.compile(r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\"""")
"""A string in either kind of quotes."""
_DOCUMENT_NAME = re.compile(r"(?i)\.json(\.\w+)?$")
"""`a.json` or `a.json.gz`, but not `a.jsonl`."""
_DOCUMENT_START = re.compile(r"\s*(\[|\{[ \t]*\n)")
"""A list, or an object that is spread over lines."""


def read_json(text: str, file: str, required: names.Required) -> Iterator[Row]:
    is_document = _DOCUMENT_NAME.search(file) or _DOCUMENT_START.match(text)
    values = _document_values(text, file) if is_document else _line_values(text, file)

    # A file's only object may be a row, or may hold the whole table.
    head = list(islice(values, 2))
    if len(head) == 1:
        origin, value = head[0]
        inner = _inner_rows(origin, value, required) if isinstance(value, dict) else []
        if inner:
            head = [(f"{file}, row {number}", row) for number, row in enumerate(inner, start=1)]

    for origin, value in chain(head, values):
        if not isinstance(value, dict):
            raise UserError(f'{origin}: a row must be a JSON object, as in {{"prompt": "...", "answer": "..."}}.')
        yield Row(origin, value)


def parse_embedded(text: str, origin: str) -> Any:
    """Parse a list or object in a cell's text: JSON, or else the Python literal that pandas' `to_csv` writes."""
    try:
        value = _parse(text, origin)
    except UserError:
        value = _python_literal(text)
        if value is None:
            raise
    check_limits(value, origin)
    return value


def _python_literal(text: str) -> Any:
    """Return the value of a literal with single quotes, or None if the text is not one."""
    if "'" not in text or not _is_safe_for_python(text):
        return None
    try:
        return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return None


def _is_safe_for_python(literal: str) -> bool:
    """Return whether a literal has few enough tokens for Python's parser, which needs hundreds of bytes for each."""
    shortened = _STRING.sub("s", literal, count=MAX_LITERAL_TOKENS)  # A string is one token, however long.
    return len(shortened) <= MAX_LITERAL_TOKENS


def _inner_rows(origin: str, table: dict[str, Any], required: names.Required) -> list[Any]:
    """Return the rows that a file's only object holds, or [] if it is a row itself.

    These layouts are tried in order. The names are those of `orient` in pandas' `to_json`.

        columns   {"prompt": {"0": "a", "1": "b"}} or {"prompt": ["a", "b"]}
        split     {"columns": ["prompt"], "data": [["a"], ["b"]]}
        table     {"data": [{"prompt": "a"}, {"prompt": "b"}]}, under any key
        index     {"0": {"prompt": "a"}, "1": {"prompt": "b"}}
    """

    def is_row(value: Any) -> bool:
        return isinstance(value, dict) and not names.missing(value, required)

    if is_row(table):  # Its keys are the columns' names, so it is one row or a set of whole columns.
        return _rows_of_columns(table) if required else []

    if isinstance(table.get("columns"), list) and isinstance(table.get("data"), list):
        columns = [str(name) for name in table["columns"]]
        with suppress(TypeError, ValueError):  # The rows do not fit the columns, so it is another layout.
            return [dict(zip(columns, row, strict=True)) for row in table["data"]]

    values = list(table.values())
    lists_of_rows = [value for value in values if isinstance(value, list) and value and is_row(value[0])]
    if len(lists_of_rows) > 1:
        raise UserError(f"{origin}: the object holds several lists of rows. Save one a file.")
    if lists_of_rows:
        return lists_of_rows[0]

    return values if all(is_row(value) for value in values) else []


def _rows_of_columns(table: dict[str, Any]) -> list[Any]:
    """Turn `{"a": [1, 2], "b": [3, 4]}` into two rows. Return [] unless the values are columns with the same rows."""
    columns = {}
    for name, cell in table.items():
        column = _as_column(cell)
        if column is None:
            return []
        columns[name] = column

    first, *others = columns.values()
    if any(other.keys() != first.keys() for other in others):
        return []
    cell_count = len(first) * len(columns)
    if cell_count <= 1:  # `{"prompt": ["a"]}` is taken for a row whose cell is a list.
        return []
    return [{name: column[row_key] for name, column in columns.items()} for row_key in first]


def _as_column(cell: Any) -> dict[Any, Any] | None:
    """Return a column's cells by row key, or None if the value is no column. A message or a chat is none."""
    if isinstance(cell, list) and cell and not isinstance(cell[0], dict):
        return dict(enumerate(cell))
    if isinstance(cell, dict) and "role" not in cell:
        return cell
    return None


def _line_values(text: str, file: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(lines_of(text), start=1):
        if line.strip():
            origin = f"{file}, line {number}"
            yield origin, _parse(line, origin)


def _document_values(text: str, file: str) -> Iterator[tuple[str, Any]]:
    """Yield each item of a list, or each of a run of values, with its origin. Parsing them singly finds their lines."""
    opening = re.match(r"[\s,]*\[", text)
    in_list = opening is not None
    is_minified = in_list and "\n" not in text.strip()
    position = _after_separator(text, opening.end() if opening else 0)
    line = 1
    counted_to = 0  # `line` is the line of this position.
    number = 0
    while position < len(text):
        line += text.count("\n", counted_to, position)
        counted_to = position
        number += 1
        origin = f"{file}, row {number}" if is_minified else f"{file}, line {line}"
        if in_list and text[position] == "]":
            in_list = False
            position += 1
        else:
            value, position = _parse_at(text, position, origin)
            yield origin, value
        position = _after_separator(text, position)
    if in_list:
        raise UserError(f"{file}, line {line}: the list never closes. Was the file cut short?")


def _after_separator(text: str, position: int) -> int:
    separator = _SEPARATOR.match(text, position)
    return separator.end() if separator else position


def _parse(text: str, origin: str) -> Any:
    text = text.strip()
    value, end = _parse_at(text, 0, origin)
    if text[end:].strip() not in ("", ","):  # A line that was copied out of a list keeps its comma.
        raise UserError(f"{origin}: unexpected text after the JSON value: {text[end : end + 30]!r}.")
    return value


def _parse_at(text: str, start: int, origin: str) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        near = text[max(start, error.pos - 20) : error.pos + 20]
        advice = " Write each backslash twice." if "escape" in error.msg else ""
        fault = error.msg.removesuffix(" at").removesuffix(" starting")  # As in "Unterminated string starting at".
        cause = f"invalid JSON ({fault}) near {near!r}.{advice}"
    except RecursionError:
        cause = TOO_DEEP
    except UserError as error:
        cause = str(error)
    except ValueError:
        cause = "an integer has too many digits for Python. Put it in quotes."
    raise UserError(f"{origin}: {cause}")


def _number(written: str) -> float:
    value = float(written)
    return value if repr(value) == written else Number(written)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise UserError(f"the key {repeated!r} appears twice in one object. Keep one.")
    return members


_DECODER = json.JSONDecoder(parse_float=_number, object_pairs_hook=_object, strict=False)  # Accepts a tab in a string.
