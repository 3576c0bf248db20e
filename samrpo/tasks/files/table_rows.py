"""Read CSV, TSV and Excel, with every cell as text. The column names locate the header and the delimiter."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from samrpo.errors import UserError
from samrpo.tasks.files import names
from samrpo.tasks.files.cells import DECIMAL_COMMA, SPREADSHEET_VALUE, Row, as_text, check_columns, is_blank, warn_about
from samrpo.tasks.files.text import lines_of

HEADER_WITHIN_LINES = 50
Records = Iterator[tuple[str, list[str]]]
"""Each record's origin and cells, from the header on."""


class Candidate(NamedTuple):
    """A line that may be the header, as one delimiter splits it."""

    line: int
    cells: list[str]
    delimiter: str = ""


class Rank(NamedTuple):
    """How much a line is like a header. Earlier fields count for more."""

    has_required: bool
    has_known_name: bool
    # A title can be a column's name too, but it stands alone, and seldom beside `answer`.
    has_reference: bool
    has_several_columns: bool
    earliness: int
    width: int


def read_csv(text: str, file: str, required: names.Required) -> list[Row]:
    if is_blank(text):
        return []
    csv.field_size_limit(2**31 - 1)
    header = _find_header(_csv_candidates(text, file), file, required)
    rows = list(_rows(_records(text, file, header), required))
    warn_about(SPREADSHEET_VALUE, rows)
    if header.delimiter != ",":  # Locales with a decimal comma use another delimiter.
        warn_about(DECIMAL_COMMA, rows)
    return rows


def read_excel(path: Path, required: names.Required) -> list[Row]:
    """Read the one sheet that has the required columns. Numbers keep the 15 digits that Excel shows."""
    table = _choose_sheet(_visible_sheets(path), path.name, required)
    candidates = [Candidate(number, cells) for number, cells in enumerate(table[:HEADER_WITHIN_LINES], start=1)]
    header = _find_header(candidates, path.name, required)
    records = ((f"{path.name}, row {number}", cells) for number, cells in enumerate(table, start=1))
    rows = list(_rows(islice(records, header.line - 1, None), required))
    warn_about(SPREADSHEET_VALUE, rows)
    warn_about(DECIMAL_COMMA, rows)
    return rows


def _csv_candidates(text: str, file: str) -> list[Candidate]:
    delimiters = "\t,;|" if ".tsv" in file.lower() else ",;\t|"  # In order of preference.
    candidates = []
    for number, line in enumerate(islice(lines_of(text), HEADER_WITHIN_LINES), start=1):
        if not line.strip():
            continue
        for delimiter in delimiters:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter))
            candidates.append(Candidate(number, cells, delimiter))
    return candidates


def _visible_sheets(path: Path) -> dict[str, list[list[str]]]:
    """Return the rows of each sheet that is not hidden, by its title."""
    import openpyxl

    try:
        workbook = openpyxl.load_workbook(path, data_only=True)
    except Exception as error:  # zipfile, the XML parser and openpyxl each raise their own types.
        raise UserError(f"{path.name}: cannot be read as an Excel workbook: {error}") from None
    tables = {}
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible":
            tables[sheet.title] = [[_excel_text(cell) for cell in row] for row in sheet.values]
    return tables


def _excel_text(cell: Any) -> str:
    return f"{cell:.15g}" if type(cell) is float else as_text(cell)


def _choose_sheet(sheets: dict[str, list[list[str]]], file: str, required: names.Required) -> list[list[str]]:
    """Return the sheet that has the required columns. If none has, return the first, for the error to describe."""
    with_data = []
    for title, table in sheets.items():
        if any(not names.missing(cells, required) for cells in table[:HEADER_WITHIN_LINES]):
            with_data.append(title)
    if len(with_data) > 1:
        raise UserError(f"{file}: several sheets hold data: {', '.join(with_data)}. Hide all but one.")
    titles = with_data or list(sheets)
    return sheets[titles[0]]


def _rows(records: Records, required: names.Required) -> Iterator[Row]:
    """Yield a row for each record below the header, except blank ones and repeats of the header."""
    origin, titles = next(records)
    columns = [names.normalise(title) for title in titles]
    _check_header(columns, required, origin)

    known = names.KNOWN.union(*required)
    meanings = [_meaning(title) for title in titles]
    # Unnamed columns on the left are a margin, or the index that pandas writes.
    margin = next((index for index, name in enumerate(columns) if name), 0)
    for origin, cells in records:
        if all(map(is_blank, cells)) or cells == titles or _repeats_header(origin, cells, meanings):
            continue
        lacking = [name for name in columns[len(cells) :] if name in known]
        if lacking:
            advice = "Complete or remove it; a cell with a line break needs double quotes around it"
            raise UserError(f"{origin}: the row ends before its {lacking[0]} column. {advice}.")

        pairs = list(zip_longest(columns, cells, fillvalue=""))[margin:]
        stray = [cell for name, cell in pairs if not name and cell.strip()]
        if stray:
            advice = "Name its column or, in CSV, put double quotes around a cell that holds the delimiter"
            raise UserError(f"{origin}: {stray[0][:30]!r} is under no column name. {advice}.")
        yield Row(origin, {name: cell for name, cell in pairs if name})


def _check_header(columns: list[str], required: names.Required, origin: str) -> None:
    named = [name for name in columns if name]
    check_columns(len(named), origin)
    for name, count in Counter(named).items():
        if count > 1:
            raise UserError(f"{origin}: two columns are both named {name}. Rename one.")
    names.check_present(columns, required, origin)


def _meaning(title: str) -> str:
    """Return a column's name, with one name for all that mean a prompt, and one for all that mean an answer."""
    name = names.normalise(title[:100])
    if name in names.PROMPTS:
        return "prompt"
    if name in names.REFERENCES:
        return "answer"
    return name


def _repeats_header(origin: str, cells: list[str], header: list[str]) -> bool:
    """Return whether a row repeats the header, perhaps in synonyms. Raise if it does so in another order.

    That happens where files were joined, or where a title above the real header was taken for it.
    """
    if _meaning(cells[0]) not in header:  # Settles nearly every row, at little cost.
        return False
    meanings = [_meaning(cell) for cell in cells]
    in_header = sorted(meaning for meaning in header if meaning)
    in_row = sorted(meaning for meaning in meanings if meaning)
    if len(in_header) < 2 or in_row != in_header:
        return False
    if any(ours != theirs for ours, theirs in zip_longest(header, meanings, fillvalue="")):
        raise UserError(f"{origin}: this is a second header, with the columns in another order. Keep one order.")
    return True


def _find_header(candidates: list[Candidate], file: str, required: names.Required) -> Candidate:
    """Return the candidate that is most like a header, or the first of equals. The lines above it are a title."""
    if not candidates:
        raise UserError(f"{file}: no header in the first {HEADER_WITHIN_LINES} lines.")
    header = max(candidates, key=lambda candidate: _rank(candidate, required))

    above = [candidate for candidate in candidates if candidate.line < header.line]
    for rival in above:
        rank = _rank(rival, required)
        if required and rank.has_required and rank.width > 1 and _has_rows(rival, above):
            raise UserError(
                f"{file}: line {rival.line} or line {header.line} could be the header. "
                f"Remove the lines above {header.line} if they are a title, and otherwise save the file as JSONL."
            )
    return header


def _rank(candidate: Candidate, required: names.Required) -> Rank:
    cells = [names.normalise(cell.strip().strip('"')) for cell in candidate.cells if cell.strip()]
    known = names.KNOWN.union(*required)
    has_known_name = any(cell in known for cell in cells)
    return Rank(
        has_required=has_known_name and not names.missing(cells, required),
        has_known_name=has_known_name,
        has_reference=any(cell in names.REFERENCES for cell in cells),
        has_several_columns=has_known_name and len(cells) > 1,
        earliness=-candidate.line,
        width=len(cells),
    )


def _has_rows(candidate: Candidate, lines: list[Candidate]) -> bool:
    """Return whether any of the lines below a candidate fills several columns, as a row of data does."""
    for other in lines:
        filled = [cell for cell in other.cells if not is_blank(cell)]
        if other.line > candidate.line and other.delimiter == candidate.delimiter and len(filled) > 1:
            return True
    return False


def _is_padded(header: Candidate) -> bool:
    """Return whether a space follows each delimiter, as in `problem, answer`."""
    later_titles = header.cells[1:]
    return bool(later_titles) and all(title.startswith(" ") for title in later_titles if title)


def _records(text: str, file: str, header: Candidate) -> Records:
    is_padded = _is_padded(header)
    lines = islice(lines_of(text), header.line - 1, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=is_padded, strict=True)
    origin = f"{file}, line {header.line}"
    try:
        for cells in reader:
            if is_padded:
                cells = [cell.strip(" ") for cell in cells]
            yield origin, cells
            origin = f"{file}, line {header.line + reader.line_num}"  # A record may span lines.
    except csv.Error:
        advice = 'Put quotes around the whole cell, and write each one inside it as ""'
        raise UserError(f"{origin}: a cell opens with a double quote but does not end with one. {advice}.") from None
