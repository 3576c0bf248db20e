"""Rows from a file of any supported format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from samrpo.errors import UserError
from samrpo.tasks.files import damage, limits, names
from samrpo.tasks.files.cells import Row
from samrpo.tasks.files.csv_rows import read_csv
from samrpo.tasks.files.json_rows import read_json, read_jsonl
from samrpo.tasks.files.parquet_rows import read_parquet

Reader = Callable[[Path, names.Required], Iterable[Row]]
Where = Mapping[str, str] | None
READERS: dict[str, Reader] = {
    **dict.fromkeys((".jsonl", ".ndjson"), read_jsonl),
    ".json": read_json,
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_csv),  # The last is Excel's name for tab-delimited text.
    ".parquet": read_parquet,
}


def read_rows(
    path: Path, required: Sequence[str | tuple[str, ...]] = (), where: Where = None, reader: Reader | None = None
) -> list[Row]:
    """Every row, in order. Only blank lines are left out, and rows that do not match `where`.

    The file must have each `required` column, or one of a tuple of them, though its cells may be empty.
    """
    if path.is_dir():
        raise UserError(f"{path}: this is a folder. Name a file in it.")
    if not path.exists():
        raise UserError(f"{path}: no such file.")
    if path.suffix.lower() not in READERS:
        raise UserError(f"{path.name}: the extension must be one of {', '.join(READERS)}.")
    choices = [(name,) if isinstance(name, str) else name for name in required]
    known = names.known(choices)
    rows = []
    try:
        for row in (reader or READERS[path.suffix.lower()])(path, choices):
            if not where or all(row.cells.get(name) == value for name, value in where.items()):
                limits.check(row.cells, row.origin)
                rows.append(_with_known_names(row, known))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    if not rows:
        raise UserError(f"{path.name}: the file has no rows" + (f" with {dict(where)}." if where else "."))
    columns = column_names(rows)
    limits.check_columns(len(columns), path.name)
    if absent := names.missing(columns, choices):
        raise names.no_column(rows[0].origin, absent[0], columns)
    damage.warn_about(damage.LOST_BACKSLASH, rows)
    return rows


def column_names(rows: Sequence[Row]) -> list[str]:
    """In order of first appearance: rows of JSON need not have the same keys."""
    return list(dict.fromkeys(name for row in rows for name in row.cells))


def _with_known_names(row: Row, known: frozenset[str]) -> Row:
    """`Answer` becomes `answer`. Other keys stay as they are, because users' code refers to them."""
    cells = {}
    for written, cell in row.cells.items():
        name = normal if (normal := names.normalise(written)) in known else written
        if name in cells:
            raise UserError(f"{row.origin}: two columns are both named {name}. Rename one.")
        cells[name] = cell
    return Row(row.origin, cells)
