"""The files and folders that a reward's options name. Their content is part of a run's id.

An option may as well name a log or a cache, which must not make a new run each time it grows. So a run notes each such
file's hash just before its reward first writes to it. From then on, ids use the noted hash.
"""

import json
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from samrpo.digest import digest
from samrpo.secrets import map_texts, reveal
from samrpo.storage import sha256_of, write_text
from samrpo.user_code import stamp

WRITTEN = "written"
"""Under `.inputs`: a note for each file that a reward has written to."""
SQLITE_HEADER = b"SQLite format 3"
WRITING = os.O_WRONLY | os.O_RDWR

_watched: dict[Path, Path] = {}
"""Each path that the options of a running reward name, with the folder for its notes."""


def named_files_digest(options: Mapping[str, Any], inputs: Path) -> str | None:
    """Hash the files that the options name, or return None if there are none."""
    contents = []
    for path, notes in _named_paths(options, inputs).items():
        found = _read_notes(notes)
        for file in _files_under(path):
            name = str(file.relative_to(path))
            if name not in found:
                found[name] = _content(file)
        present = {name: content for name, content in found.items() if content}
        if present:
            contents.append(present)
    return digest(contents, length=16) if contents else None


@contextmanager
def noting_writes(options: Mapping[str, Any], inputs: Path) -> Iterator[None]:
    """Note which of the files that the options name are written to in this block."""
    paths = _named_paths(options, inputs)
    _watched.update(paths)
    if paths:
        _install_hook()
    # The hook sees only Python's own writes. Those of SQLite or a subprocess show afterwards.
    before = {path: (stamp(path), _content(path)) for path in paths if _may_be_output(path)}
    try:
        yield
    finally:
        _watched.clear()
        for path, (old_stamp, old_content) in before.items():
            if stamp(path) != old_stamp:
                # The path was one database, or did not exist. So one old hash, or None, holds for all that is under it.
                notes = paths[path]
                for file in _files_under(path):
                    _write_note(notes, str(file.relative_to(path)), old_content)


def _may_be_output(path: Path) -> bool:
    """Return whether nothing is at the path yet, or it holds an SQLite database."""
    if stamp(path) is None:
        return True
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER
    return False


def _named_paths(options: Mapping[str, Any], inputs: Path) -> dict[Path, Path]:
    """Take each text in the options for a path, and map it to the folder of its notes.

    Leave out caches, and any folder that is or holds the results, the working folder or the temporary folder.
    """
    paths = {}
    always_changing = (inputs.absolute(), Path.cwd(), Path(tempfile.gettempdir()))

    def collect(key: str, text: str) -> str:
        path = Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 (these two never raise)
        is_too_wide = any(folder.is_relative_to(path) for folder in always_changing)
        if not is_too_wide and "cache" not in key.lower():
            paths[path] = inputs.absolute() / WRITTEN / digest(text)  # As written, so that a project can move.
        return text

    in_fixed_order = json.loads(json.dumps(options, sort_keys=True))
    map_texts(reveal(in_fixed_order), collect)  # Only to visit each text.
    return paths


def _files_under(path: Path) -> Iterator[Path]:
    """Yield the path, if it exists, and every file below it that is not hidden."""
    if stamp(path) is None:  # Most texts are no path at all.
        return
    yield path
    for folder, children, names in os.walk(path):
        children[:] = [child for child in children if _is_visible(child)]
        yield from (Path(folder, name) for name in names if _is_visible(name))


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__pycache__"))


def _content(file: Path) -> str | None:
    """Return a file's hash, or None if it is no readable file."""
    return _cached_content(file, stamp(file))


@cache
def _cached_content(file: Path, _stamp: object) -> str | None:
    """`_stamp` is only part of the cache's key, so that a file is hashed again once it changes."""
    with suppress(OSError):
        if file.is_file():
            return sha256_of(file)
    return None


@cache
def _install_hook() -> None:
    """Install the audit hook only once, as Python cannot remove one."""
    sys.addaudithook(_note_writes)


def _note_writes(event: str, arguments: tuple[Any, ...]) -> None:
    match event, arguments:
        case "open", (file, _, flags) if flags & WRITING:
            _note(file)
        case "os.rename", (_, file, *_):
            _note(file)
        case "os.remove", (file, *_):
            _note(file)


def _note(given: Any) -> None:
    """Note a file that is about to change, if a running reward's options name it. `given` may be a descriptor."""
    if not _watched or isinstance(given, int):
        return
    file = Path(os.path.abspath(os.fsdecode(given)))  # noqa: PTH100
    watched = [path for path in (file, *file.parents) if path in _watched]
    for path in watched:
        name = str(file.relative_to(path))
        if not _note_file(_watched[path], name).exists():  # A log is not hashed again at each write.
            _write_note(_watched[path], name, _content(file))


def _read_notes(notes: Path) -> dict[str, str | None]:
    """Return the hash that each noted file had before it was written to, or None if it did not exist."""
    return dict(json.loads(note.read_text()) for note in notes.glob("[0-9a-f]*.json"))


def _write_note(notes: Path, name: str, content: str | None) -> None:
    if not _note_file(notes, name).exists():
        write_text(_note_file(notes, name), json.dumps([name, content]))


def _note_file(notes: Path, name: str) -> Path:
    return notes / f"{digest(name)}.json"
