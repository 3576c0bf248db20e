"""Copy the code at submission, so that edits made while a job is queued do not change what it runs."""

import importlib
import inspect
import json
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from samrpo.config import Config
from samrpo.rewards.pickled import is_pickled, modules_needed_by
from samrpo.runs.provenance import ORIGIN_FILE, code_origin
from samrpo.user_code import Source, import_named, imported_names, is_dotted_path, is_library, users_files

# A checkout has these as sibling folders. Only the install nests them, so each is copied separately.
PACKAGES = ("samrpo", "samrpo.analysis", "samrpo.conf", "samrpo.experiments")


def take_snapshot(target: Path, configs: Sequence[Config]) -> None:
    """Copy samrpo and the user's modules to `target`, which goes first on the jobs' import path."""
    target.mkdir(mode=0o700, parents=True)  # The user's modules may hold keys.
    _copy_samrpo(target)
    (target / ORIGIN_FILE).write_text(json.dumps(code_origin(configs[0].code_dir)))
    _copy_users_modules(target, configs)


def users_code(config: Config) -> set[str]:
    """Return the dotted paths and pickles' names of the run's rewards, tools, environment and method."""
    paths = {name for name in config.task.code_names.values() if "." in name}  # No built-in has a dot.
    if config.trains and is_dotted_path(config.method.name):
        paths.add(config.method.name)
    return paths


def _copy_samrpo(target: Path) -> None:
    clutter = shutil.ignore_patterns("__pycache__", ".*")
    for package in PACKAGES:
        source = importlib.import_module(package).__path__[0]
        shutil.copytree(source, _package_folder(target, package), ignore=clutter, dirs_exist_ok=True)


def _copy_users_modules(target: Path, configs: Sequence[Config]) -> None:
    paths = {(path, config.results_dir) for config in configs for path in users_code(config)}
    roots = [found for path, results in sorted(paths) for found in _defining_files(path, Path(results))]
    copied_folders = []
    for file, package in _with_imports(roots).items():
        place = _package_folder(target, package)
        place.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, place / file.name)
        if (file.parent, place) not in copied_folders:
            copied_folders.append((file.parent, place))

    # Links come after all the copies, or one could take the place of a module that is yet to be copied.
    for folder, place in copied_folders:
        _link_siblings(folder, place, target)


def _package_folder(snapshot: Path, package: str) -> Path:
    return snapshot.joinpath(*package.split("."))


def _with_imports(roots: Iterable[Source]) -> dict[Path, str]:
    """Return these files, and the user's files that they import, each with its package's name."""
    pending = list(roots)
    modules: dict[Path, str] = {}
    while pending:
        file, package = pending.pop(0)
        if file in modules:
            continue
        modules[file] = package
        if file.suffix == ".py":
            for name in imported_names(file.read_bytes(), package):
                pending += users_files(name)
    return modules


def _defining_files(path: str, results: Path) -> Iterator[Source]:
    """Yield the user's files behind a pickle or a dotted path, each with its package's name.

    A path's are the module that it names, the module that defines the object, and the packages above those two.
    """
    if is_pickled(path):
        yield from (source for name in modules_needed_by(path, results) for source in users_files(name))
        return
    named_module, value = import_named(path, "function, class or method", lambda value: value is not None)
    defining_module = inspect.getmodule(value) or named_module
    for name in (named_module.__name__, defining_module.__name__):
        if name.partition(".")[0] == "samrpo":
            continue
        while name:
            module = sys.modules[name]
            file = getattr(module, "__file__", None)
            if file and not is_library(file):
                yield Path(file), module.__package__ or ""
            name = name.rpartition(".")[0]


def _link_siblings(folder: Path, place: Path, snapshot: Path) -> None:
    """Symlink a module's sibling files into the snapshot, as it may read them relative to its `__file__`."""
    for entry in folder.absolute().iterdir():
        link = place / entry.name
        if entry.name.startswith((".", "__pycache__")) or link.exists() or link.is_symlink():
            continue
        try:
            if place == snapshot and _is_importable(entry):  # At the top of the path, it could shadow a library.
                continue
        except PermissionError:
            continue
        holds_the_snapshot = snapshot.resolve().is_relative_to(entry.resolve())
        if not holds_the_snapshot:
            link.symlink_to(entry)


def _is_importable(entry: Path) -> bool:
    return entry.suffix in (".py", ".so") or (entry / "__init__.py").exists()
