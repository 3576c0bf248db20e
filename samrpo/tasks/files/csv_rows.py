"""CSV and TSV. The header is found by its names, and shows the delimiter. Every cell is text."""

import csv
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

from samrpo.errors import UserError
from samrpo.tasks.files import damage, limits, names
from samrpo.tasks.files.cells import Row, is_blank
from samrpo.tasks.files.text import lines_of, read_text

log = logging.getLogger(__name__)

HEADER_WITHIN_LINES = 50
_LONGEST_HEADER = 100_000


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    cells: list[str]

    @property
    def columns(self) -> list[str]:
        return [names.normalise(cell.strip().strip('"')) for cell in self.cells if cell.strip()]

    @property
    def padded(self) -> bool:
        """Whether it is typed as `problem, answer`, so that spaces around cells are only layout."""
        return len(self.cells) > 1 and all(cell.startswith(" ") for cell in self.cells[1:] if cell)


def read_csv(path: Path, required: names.Required) -> list[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARACTERS))
    text = read_text(path)
    if is_blank(text):
        return []
    header = _find_header(text, path, required)
    rows = list(_rows(text, path.name, header, required))
    damage.warn_about(damage.SPREADSHEET_VALUE, rows)
    # Spreadsheets use semicolons where the comma is the decimal point.
    if header.delimiter == ";":
        damage.warn_about(damage.DECIMAL_COMMA, rows)
    return rows


def _rows(text: str, file: str, header: _Header, required: names.Required) -> Iterator[Row]:
    known = names.known(required)
    records = _records(text, file, header)
    origin, titles = next(records)
    columns = [names.normalise(title) for title in titles]
    limits.check_columns(sum(map(bool, columns)), origin)
    if repeated := [name for name, count in Counter(columns).items() if name and count > 1]:
        raise UserError(f"{origin}: two columns are both named {repeated[0]}. Rename one.")
    if absent := names.missing(columns, required):
        raise names.no_column(origin, absent[0], columns)
    # Unnamed columns on the left are a margin, or the index that pandas writes.
    margin = next((index for index, name in enumerate(columns) if name), 0)
    for origin, cells in records:
        if all(map(is_blank, cells)) or cells == titles:
            continue
        if lacking := [name for name in columns[len(cells) :] if name in known]:
            raise UserError(
                f"{origin}: the row ends before its {lacking[0]} column. Complete or remove it; "
                "a cell with a line break needs double quotes around it."
            )
        pairs = list(zip_longest(columns, cells, fillvalue=""))[margin:]
        if stray := [cell for name, cell in pairs if not name and cell.strip()]:
            raise UserError(
                f"{origin}: {stray[0][:30]!r} is under no column name. Name its column, "
                f"or put double quotes around a cell that holds {header.delimiter!r}."
            )
        yield Row(origin, {name: cell for name, cell in pairs if name})


def _find_header(text: str, path: Path, required: names.Required) -> _Header:
    """The line that is most like a header, and the first of equals. Whatever is above it is a title."""
    delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    candidates = [
        _Header(number, delimiter, next(csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter)))
        for number, line in enumerate(islice(lines_of(text, path.name), HEADER_WITHIN_LINES), start=1)
        for delimiter in delimiters
        if line.strip()
    ]
    if not candidates:
        raise UserError(f"{path.name}: no header in the first {HEADER_WITHIN_LINES} lines.")

    def rank(header: _Header) -> tuple[bool, bool, bool, bool, int, int]:
        cells = header.columns
        named = not names.known(required).isdisjoint(cells)
        complete = named and not names.missing(cells, required)
        # A title can be a column's name too, but it stands alone, and seldom beside `answer`.
        has_reference = any(name in cells for name in names.REFERENCES)
        return complete, named, has_reference, named and len(cells) > 1, -header.line, len(cells)

    header = max(candidates, key=rank)
    above = (other for other in candidates if other.line < header.line and len(other.columns) > 1)
    if required and (rival := next((other for other in above if not names.missing(other.columns, required)), None)):
        log.warning(
            f"{path.name}: line {header.line} is taken for the header, and all above it for a title. "
            f"If line {rival.line} is the header, save the file as JSONL."
        )
    return header


def _records(text: str, file: str, header: _Header) -> Iterator[tuple[str, list[str]]]:
    """Each record from the header on, with the line that it starts at."""
    lines = islice(lines_of(text, file), header.line - 1, None)
    padded = header.padded
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=padded, strict=True)
    origin = f"{file}, line {header.line}"
    try:
        for cells in reader:
            yield origin, [cell.strip(" ") for cell in cells] if padded else cells
            origin = f"{file}, line {header.line + reader.line_num}"
    except csv.Error as error:
        if "field limit" in str(error):
            raise limits.too_large(origin) from None
        raise UserError(
            f"{origin}: a cell opens with a double quote but does not end with one. "
            'Put quotes around the whole cell, and write each one inside it as "".'
        ) from None
