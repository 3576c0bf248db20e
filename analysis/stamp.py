"""Tells whether a report is up to date, without reading its runs, so that repeating the command is quick."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import samrpo
from samrpo.analysis.export import is_export
from samrpo.analysis.results import find_folders_and_exports
from samrpo.digest import digest
from samrpo.errors import UserError
from samrpo.runs.folder import RECORD_FILE, RunFolder
from samrpo.storage import write_text

STAMP_FILE = ".report-stamp"
LIST_FILE = ".report-files"
"""Lists the last report's files, so that the next deletes the outdated ones and keeps the user's own."""


def inputs_of(results: Sequence[Path], *options: Any) -> str | None:
    """Return a hash of the options, this code and the runs' files, by size and time.

    None if a folder cannot be read, or if there are only exports: their report may be committed, and takes no stamp.
    """
    skipped: list[str] = []
    with suppress(UserError, OSError, KeyError, TypeError):
        found = [path for root in results for path in find_folders_and_exports(root, skipped)]
        if not (skipped or all(map(is_export, found))):
            code = [path for root in (samrpo.__file__, __file__) for path in sorted(Path(root).parent.rglob("*.*"))]
            code = [path for path in code if path.suffix != ".pyc"]
            return digest([options, metadata.version("matplotlib"), _stats(code), [*map(_state, found)]], 32)
    return None


def read_stamp(out: Path, inputs: str) -> str | None:
    """Return what the last report printed, if it had these inputs and its files are as it left them."""
    with suppress(OSError, KeyError, TypeError, ValueError):
        stamp = json.loads((out / STAMP_FILE).read_bytes())
        if (stamp["inputs"], stamp["outputs"]) == (inputs, _outputs(out)):
            return str(stamp["summary"])
    return None


def write_stamp(out: Path, inputs: str, summary: str) -> None:
    write_text(out / STAMP_FILE, json.dumps({"inputs": inputs, "outputs": _outputs(out), "summary": summary}) + "\n")


def _state(path: Path) -> list[Any]:
    """Return what a report would read of a run or an export. Of an unfinished run, that is only its record."""
    if is_export(path):
        return _stats(sorted(path.iterdir()))
    folder = RunFolder(path)
    status, files = folder.status(), [path / RECORD_FILE]
    if status == "complete":
        files += [*filter(Path.exists, [folder.metrics.path]), *folder.tables("eval"), *folder.tables("samples")]
    return [status, *_stats(files)]


def _stats(files: Iterable[Path]) -> list[Any]:
    stats = {str(file): file.stat() for file in files}
    return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()]


def _outputs(out: Path) -> str:
    names = (out / LIST_FILE).read_text().splitlines()
    return digest({name: hashlib.sha256((out / name).read_bytes()).hexdigest() for name in names}, 32)
