"""Users' rewards, tools and methods: importing one by its dotted path, and hashing the source that it relies on."""

import ast
import hashlib
import importlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from samrpo.errors import UserError, suggest

LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
Source = tuple[Path, str]
"""A module's file, and the name of its package."""
Stamp = tuple[int, int] | None
"""A file's time of change and its size. None if it is missing."""

_code_dir: str | None = None
"""The folder that `look_in` last put on the import path."""
_first_stamps: WeakKeyDictionary[ModuleType, Stamp] = WeakKeyDictionary()
"""The stamp that each imported module's file had when it was first used."""
_copies: WeakKeyDictionary[ModuleType, dict[Stamp, ModuleType]] = WeakKeyDictionary()
"""For each imported module, a copy for each later stamp."""
_stamps: dict[Path, Stamp] = {}
"""The stamp of each source file when it was read."""


@cache
def is_library(path: str) -> bool:
    return any(Path(path).is_relative_to(folder) for folder in LIBRARY_FOLDERS)


def is_dotted_path(name: str) -> bool:
    return "." in name and all(part.isidentifier() for part in name.split("."))


def look_in(folder: str | None) -> None:
    """Import users' modules from this folder first, in place of the one that the last call added."""
    global _code_dir
    if _code_dir and _code_dir != folder and _code_dir in sys.path:
        sys.path.remove(_code_dir)
        _forget_modules_in(Path(_code_dir))  # Two folders may each have a rewards.py.
    if folder and folder not in sys.path:  # In a Slurm job it is there already, after the snapshot.
        if folder != str(Path.cwd()):
            sys.path.insert(0, str(Path.cwd()))
        sys.path.insert(0, folder)
        _code_dir = folder
        forget_sources()  # An import may lead elsewhere.


def _forget_modules_in(folder: Path) -> None:
    for name, module in list(sys.modules.items()):
        file = Path(vars(module).get("__file__") or "")
        if name != "__main__" and file.parent == folder:
            del sys.modules[name]


def import_named(path: str, kind: str, fits: Callable[[Any], bool] = callable) -> tuple[ModuleType, Any]:
    """Import `module.name` from the working folder or from anywhere on the import path. `kind` is for messages."""
    module_name, _, name = path.rpartition(".")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    # Python trusts cached bytecode whose source has the same size and second, so a quick edit could be missed.
    previous = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        module = _as_on_disk(importlib.import_module(module_name))
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"Cannot import the {kind} {path}: {cause}. {_import_advice(error)}") from error
    finally:
        sys.dont_write_bytecode = previous

    found = getattr(module, name, None)
    if not fits(found):
        names = [other for other, value in vars(module).items() if fits(value)]
        hint = suggest(name, names) if names else "Define it there."
        raise UserError(f"Cannot import {path}: the module {module_name} has no {kind} {name}. {hint}")
    return module, found


def _import_advice(error: Exception) -> str:
    failed_module = error.name if isinstance(error, ImportError) else None
    if failed_module and failed_module.partition(".")[0] == "samrpo":
        return (
            "This version of samrpo has no such name. An edit to the import starts new runs, and stored ones stay in "
            "reports. CHANGELOG.md says what has moved, and how to go on with stored runs."
        )
    return "Its module must import cleanly from the working folder, the experiment's folder or PYTHONPATH."


def _as_on_disk(module: ModuleType) -> ModuleType:
    """Return the module, or a new copy if its file was edited since. A notebook's own copy is left as it is."""
    file = getattr(module, "__file__", None)
    current_stamp = stamp(Path(file)) if file else None
    first_stamp = _first_stamps.setdefault(module, current_stamp)
    is_edited = current_stamp is not None and current_stamp != first_stamp
    spec = module.__spec__
    if not (is_edited and spec and spec.loader and spec.cached):
        return module

    copies = _copies.setdefault(module, {})
    if current_stamp not in copies:
        with suppress(OSError):  # Bytecode from the same second would be trusted, here and in the run.
            Path(spec.cached).unlink()
        copy = module_from_spec(spec)
        spec.loader.exec_module(copy)
        copies[current_stamp] = copy
    return copies[current_stamp]


def source_digest(module: ModuleType, *functions: Callable[..., Any]) -> str:
    """Hash the source of `module`, of the modules that define `functions`, and of the user's modules they import."""
    return files_digest(source_files(module, *functions))


def source_files(module: ModuleType, *functions: Callable[..., Any]) -> tuple[Path, ...]:
    """Return the files that `source_digest` hashes."""
    modules = [module] + [inspect.getmodule(function) or module for function in functions]
    roots = frozenset((Path(each.__file__), each.__package__ or "") for each in modules if each.__file__)
    return with_imports(roots)


def files_of(names: Iterable[str]) -> tuple[Path, ...]:
    """Return the user's files that importing these dotted names would run."""
    return with_imports(frozenset(source for name in names for source in users_files(name)))


@cache
def with_imports(roots: frozenset[Source]) -> tuple[Path, ...]:
    """Return these files, and the user's files that they import, directly or not."""
    found = set(roots)
    pending = list(roots)
    while pending:
        file, package = pending.pop()
        new = _imported_by(file, package) - found
        found |= new
        pending += new
    return tuple(sorted({file for file, _ in found}))


@cache
def files_digest(files: tuple[Path, ...]) -> str:
    """Hash the files' contents, whatever their names and order."""
    contents = sorted(_read(file) for file in files)
    return hashlib.sha256(b"\0".join(contents)).hexdigest()


@cache
def is_importable(module: str, file: str) -> bool:
    """Return whether a module's name leads to this file of the user's."""
    return any(found == Path(file) for found, _ in users_files(module))


def forget_sources() -> None:
    """Clear the caches of source files. They let a sweep read a large package once, not for each of its runs."""
    _stamps.clear()
    for cached in (_read, _imported_by, with_imports, files_digest, is_importable):
        cached.cache_clear()


def forget_edited_sources() -> None:
    if any(stamp(file) != before for file, before in _stamps.items()):
        forget_sources()


def stamp(file: Path) -> Stamp:
    """Return a value that changes whenever the file does."""
    try:
        status = file.stat()
    except (OSError, ValueError):
        return None
    return status.st_ctime_ns, status.st_size


@cache
def _read(file: Path) -> bytes:
    _stamps[file] = stamp(file)
    return file.read_bytes().replace(b"\r\n", b"\n")


@cache
def _imported_by(file: Path, package: str) -> frozenset[Source]:
    if file.suffix != ".py":
        return frozenset()
    names = set(imported_names(_read(file), package))
    return frozenset(source for name in names for source in users_files(name))


def imported_names(source: bytes, package: str) -> Iterator[str]:
    """Yield the full dotted name of all that the source imports. In `package`, `from . import a` gives `package.a`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package.rsplit(".", node.level - 1)[0] if node.level else ""
            prefix = [part for part in (parent, node.module) if part]
            yield from (".".join([*prefix, alias.name]) for alias in node.names)


def users_files(name: str) -> Iterator[Source]:
    """Yield each of the user's files along a dotted name, with its package. Import nothing, and skip libraries."""
    parts = name.split(".")
    if parts[0] == "samrpo":
        return
    folders = sys.path
    for depth, part in enumerate(parts):
        spec = PathFinder.find_spec(part, folders)
        if spec is None and depth == 0:
            spec = _find_editable(part)
        if spec is None or (spec.origin and is_library(spec.origin)):
            return
        if spec.origin and spec.has_location:
            is_package = spec.submodule_search_locations is not None
            package = parts[: depth + 1] if is_package else parts[:depth]
            yield Path(spec.origin), ".".join(package)
        folders = list(spec.submodule_search_locations or ())


def _find_editable(name: str) -> ModuleSpec | None:
    """Find a package through `sys.meta_path`: `pip install -e` may add a finder there instead of a path."""
    for finder in sys.meta_path:
        spec = finder.find_spec(name, None)
        if spec:
            return spec
    return None
