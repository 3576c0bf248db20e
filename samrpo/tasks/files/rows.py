"""Rows from a file of any supported format, or from shards."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from samrpo.errors import UserError
from samrpo.tasks.files import limits, names, shards
from samrpo.tasks.files.cells import LOST_BACKSLASH, Row, warn_about
from samrpo.tasks.files.json_rows import read_json
from samrpo.tasks.files.parquet_rows import read_parquet
from samrpo.tasks.files.table_rows import read_csv, read_excel
from samrpo.tasks.files.text import read_text

Reader = Callable[[Path, names.Required], Iterable[Row]]
Where = Mapping[str, str] | None


def read_rows(
    path: Path, required: Sequence[str | tuple[str, ...]] = (), where: Where = None, reader: Reader | None = None
) -> list[Row]:
    """Every row of a file, folder or glob, in order. Only blank lines are left out, and rows not matching `where`.

    The data must have each `required` column, or one of a tuple of them, though its cells may be empty.
    """
    choices = [(name,) if isinstance(name, str) else name for name in required]
    known, rows, file = names.KNOWN.union(*choices), [], path
    try:
        for file in shards.data_files(path):
            for row in (reader or _read)(file, choices):
                if not where or all(row.cells.get(name) == value for name, value in where.items()):
                    limits.check(row.cells, row.origin)
                    rows.append(_with_known_names(row, known))
    except OSError as error:
        raise UserError(f"{file}: {error.strerror or f'cannot be unpacked: {error}'}.") from None
    if not rows:
        raise UserError(f"{path.name}: the file has no rows" + (f" with {dict(where)}." if where else "."))
    limits.check_columns(len(columns := column_names(rows)), path.name)
    names.check_present(columns, choices, rows[0].origin)
    warn_about(LOST_BACKSLASH, rows, (*names.PROMPTS, *names.REFERENCES, "solution"))
    return rows


def column_names(rows: Sequence[Row]) -> list[str]:
    """In order of first appearance: rows of JSON need not have the same keys."""
    return list(dict.fromkeys(name for row in rows for name in row.cells))


def _read(path: Path, required: names.Required) -> Iterable[Row]:
    if (extension := shards.format_of(path)) in (*shards.EXCEL, *shards.COLUMNAR):
        return (read_excel if extension in shards.EXCEL else read_parquet)(path, required)
    text, version = read_text(path)
    rows = (read_json if extension in shards.JSON else read_csv)(text, path.name, required)
    return (Row(row.origin, row.cells, version) for row in rows)


def _with_known_names(row: Row, known: frozenset[str]) -> Row:
    """`Answer` becomes `answer`. Other keys stay as they are, because users' code refers to them."""
    cells = {}
    for written, cell in row.cells.items():
        name = normal if (normal := names.normalise(written)) in known else written
        if name in cells:
            raise UserError(f"{row.origin}: two columns are both named {name}. Rename one.")
        cells[name] = cell
    return Row(row.origin, cells, row.version)
