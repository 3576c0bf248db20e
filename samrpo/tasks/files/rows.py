"""Find the files that a data path names (one file, or the shards in a folder or glob), and read their rows."""

import glob
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from samrpo.errors import UserError
from samrpo.tasks.files import names
from samrpo.tasks.files.cells import LOST_BACKSLASH, Row, check_columns, check_limits, warn_about
from samrpo.tasks.files.json_rows import read_json
from samrpo.tasks.files.parquet_rows import read_parquet
from samrpo.tasks.files.table_rows import read_csv, read_excel
from samrpo.tasks.files.text import COMPRESSIONS, read_text

JSON = (".jsonl", ".ndjson", ".json")
TABLES = (".csv", ".tsv", ".txt")  # .txt is Excel's tab-delimited text.
EXCEL = (".xlsx", ".xlsm")
COLUMNAR = (".parquet", ".arrow")
FORMATS = (*JSON, *TABLES, *EXCEL, *COLUMNAR)
_NOT_DATA = re.compile(r"[_~].*|(dataset_(infos?|dict)|state)\.json|cache-\w+\.arrow")
"""What other programs leave beside data, such as `~$train.xlsx` and `dataset_info.json`."""
_SHARD = re.compile(r"-\d{5}-of-(\d{5}).*")
"""The end of `train-00001-of-00004.parquet`. Group 1 is the number of shards."""
_SPLIT = re.compile(r"(?<![a-z])(train|test|val|valid|validation|dev|eval)(?:ing|set)?(?![a-z])")
"""A split's name as a word of a path: in `my_train.csv` and `testset/a.csv`, but not in `latest.csv`."""

Reader = Callable[[Path, names.Required], Iterable[Row]]
Where = Mapping[str, str] | None


def read_rows(
    path: Path, required: Sequence[str | tuple[str, ...]] = (), where: Where = None, reader: Reader | None = None
) -> list[Row]:
    """Return the rows of a file, folder or glob, in order, except blank lines and rows that do not match `where`.

    The data must have each `required` column, or one of a tuple of them, though its cells may be empty.
    """
    choices = [(name,) if isinstance(name, str) else name for name in required]
    known = names.KNOWN.union(*choices)
    rows = []
    file = path  # What an error names, until the first file is found.
    try:
        for file in data_files(path):
            for row in (reader or read_file)(file, choices):
                if not where or all(row.cells.get(name) == value for name, value in where.items()):
                    check_limits(row.cells, row.origin)
                    rows.append(_with_known_names(row, known))
    except OSError as error:
        cause = error.strerror or f"cannot be unpacked: {error}"
        raise UserError(f"{file}: {cause}.") from None

    if not rows:
        selection = f" with {dict(where)}" if where else ""
        raise UserError(f"{path.name}: the file has no rows{selection}.")
    columns = column_names(rows)
    check_columns(len(columns), path.name)
    names.check_present(columns, choices, rows[0].origin)
    warn_about(LOST_BACKSLASH, rows, (*names.PROMPTS, *names.REFERENCES, "solution"))
    return rows


def column_names(rows: Sequence[Row]) -> list[str]:
    """Return every row's keys, in order of first appearance. Rows of JSON need not have the same keys."""
    return list(dict.fromkeys(name for row in rows for name in row.cells))


def format_of(path: Path) -> str:
    """Return the extension, which comes before any `.gz`."""
    return without_compression(path).suffix.lower()


def without_compression(path: Path) -> Path:
    """Return `a.csv` for `a.csv.gz`."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path


def data_files(path: Path) -> list[Path]:
    """Return a path's data files, sorted by name with 2 before 10. Raise unless they are one whole split."""
    if path.exists() and not path.is_dir():
        if format_of(path) not in FORMATS:
            raise UserError(f"{path.name}: the extension must be one of {', '.join(FORMATS)}.")
        return [path]

    # Only what follows the deepest folder that exists is a glob, as that folder's own name may hold a `[`.
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    is_folder = root == path
    pattern = str(path.relative_to(root))
    files = _matching_files(root, pattern, with_txt=path.suffix == ".txt")
    if not files:
        raise UserError(f"{path}: no data file is there." if is_folder else f"{path}: no such file.")

    _check_one_kind(path, files, is_folder)
    picks_shards = re.search(r"[\d[?]", pattern)  # As `train-0000[0-3]*` does.
    if not picks_shards:
        _check_shards_are_whole(path, files)
    return [root / file for file in sorted(files, key=_natural_order)]


def read_file(path: Path, required: names.Required, mapped: Collection[str] = ()) -> Iterable[Row]:
    """Read one file, in the format that its extension names. `mapped` is as for `records_of`."""
    extension = format_of(path)
    if extension in EXCEL:
        return read_excel(path, required)
    if extension in COLUMNAR:
        return read_parquet(path, required, mapped=mapped)
    if extension in JSON:
        return read_json(read_text(path), path.name, required)
    return read_csv(read_text(path), path.name, required)


def _matching_files(root: Path, pattern: str, with_txt: bool) -> set[Path]:
    """Return the data files that a glob matches, and those in the folders that it matches, relative to `root`."""
    found = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
    found += glob.glob(f"{pattern}/**", root_dir=root, recursive=True)  # noqa: PTH207
    files = set()
    for file in map(Path, found):
        is_note = format_of(file) == ".txt" and not with_txt
        is_data = format_of(file) in FORMATS and not is_note and not _NOT_DATA.fullmatch(file.name)
        if is_data and (root / file).is_file():
            files.add(file)
    return files


def _check_one_kind(path: Path, files: Collection[Path], is_folder: bool) -> None:
    """Raise if the files are of several splits or formats. Only a glob may span folders and series of shards."""
    kinds = {
        "splits": {"/".join(_SPLIT.findall(str(file).lower())) for file in files},
        "formats": {format_of(file) for file in files},
    }
    if is_folder:
        kinds["folders"] = {str(file.parent) for file in files}
        kinds["series of shards"] = set(_count_shards(files))
    for kind, values in kinds.items():
        if len(values) > 1:
            labels = sorted(value or "unnamed" for value in values)
            listed = ", ".join(labels[:12])
            raise UserError(f"{path}: its files are of several {kind}: {listed}. Name one, by a folder or a glob.")


def _check_shards_are_whole(path: Path, files: Collection[Path]) -> None:
    for series, count in _count_shards(files).items():
        _, _, total = series.rpartition("-of-")
        if count != int(total):
            raise UserError(f"{path}: it holds only {count} of the shards {series}. Fetch the others.")


def _count_shards(files: Collection[Path]) -> Counter[str]:
    """Count the files of each series of shards, such as `train-*-of-00004`."""
    return Counter(_SHARD.sub(r"-*-of-\1", str(file)) for file in files if _SHARD.search(file.name))


def _natural_order(file: Path) -> tuple[str, Path]:
    zero_padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))
    return zero_padded, file


def _with_known_names(row: Row, known: frozenset[str]) -> Row:
    """Normalise known columns' names, as `Answer` to `answer`. Others stay, because users' code refers to them."""
    cells = {}
    for written, cell in row.cells.items():
        normal = names.normalise(written)
        name = normal if normal in known else written
        if name in cells:
            raise UserError(f"{row.origin}: two columns are both named {name}. Rename one.")
        cells[name] = cell
    return Row(row.origin, cells)
