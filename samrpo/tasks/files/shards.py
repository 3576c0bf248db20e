"""The files that a data path names: itself, or the shards of one split in a folder or glob."""

import glob
import re
from collections import Counter
from pathlib import Path

from samrpo.errors import UserError
from samrpo.tasks.files.text import COMPRESSIONS

JSON, TABLES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv", ".txt")  # .txt is Excel's tab-delimited text.
EXCEL, COLUMNAR = (".xlsx", ".xlsm"), (".parquet", ".arrow")
FORMATS = (*JSON, *TABLES, *EXCEL, *COLUMNAR)
_NOT_DATA = re.compile(r"[_~].*|(dataset_(infos?|dict)|state)\.json|cache-\w+\.arrow")
_SHARD = re.compile(r"-\d{5}-of-(\d{5}).*")
_SPLIT = re.compile(r"(?<![a-z])(train|test|val|valid|validation|dev|eval)(?:ing|set)?(?![a-z])")


def format_of(path: Path) -> str:
    """Return the extension, which comes before any `.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def data_files(path: Path) -> list[Path]:
    """Return the files in the order of their names, with 2 before 10."""
    if path.exists() and not path.is_dir():
        if format_of(path) not in FORMATS:
            raise UserError(f"{path.name}: the extension must be one of {', '.join(FORMATS)}.")
        return [path]
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())  # Its own name may hold a `[`.
    pattern = str(path.relative_to(root))
    found = [Path(name) for p in (pattern, f"{pattern}/**") for name in glob.glob(p, root_dir=root, recursive=True)]  # noqa: PTH207
    formats = set(FORMATS) - ({".txt"} if path.suffix != ".txt" else set())  # Beside shards, .txt is a note.
    files = {f for f in found if format_of(f) in formats and not _NOT_DATA.fullmatch(f.name) and (root / f).is_file()}
    if not files:
        raise UserError(f"{path}: " + ("no data file is there." if root == path else "no such file."))
    splits = {"/".join(_SPLIT.findall(str(f).lower())) for f in files}
    series = Counter(_SHARD.sub(r"-*-of-\1", str(f)) for f in files if _SHARD.search(f.name))
    kinds = {"folders": {str(f.parent) for f in files}, "series of shards": {*series}} if root == path else {}
    for kind, values in ({"splits": splits, "formats": set(map(format_of, files))} | kinds).items():
        if len(values) > 1:
            listed = ", ".join(sorted(value or "unnamed" for value in values)[:12])
            raise UserError(f"{path}: its files are of several {kind}: {listed}. Name one, by a folder or a glob.")
    for name, count in series.items():
        if count != int(name[-5:]) and not re.search(r"[\d[?]", pattern):  # Such a glob chooses some on purpose.
            raise UserError(f"{path}: it holds only {count} of the shards {name}. Fetch the others.")
    return [root / f for f in sorted(files, key=lambda f: (re.sub(r"\d+", lambda n: n[0].zfill(20), str(f)), f))]
