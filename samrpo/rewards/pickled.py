"""Rewards, tools and environments that a script or a notebook defines, pickled so that a run's process can call them.

Each is named `python.NAME@HASH`. The hash covers its code and the values that it uses, but not where it was defined, so
running the script again finds the same run. Its file holds a `Header`, the function, and the module state.

In a task with several turns they may share classes and variables, so all go in one pickle, a bundle. Their names then
end in `@BUNDLE`, which only says where they are stored, and is no part of a run's id.
"""

import importlib
import io
import os
import pickle
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from samrpo.digest import digest
from samrpo.errors import UserError
from samrpo.rewards.hashing import Hasher, hash_of
from samrpo.rewards.module_state import State, changed_state, file_of, shared_state
from samrpo.rewards.pickling import HoldsKey, Pickler, Unpickler
from samrpo.storage import atomic
from samrpo.user_code import (
    files_digest,
    files_of,
    import_named,
    is_library,
    source_digest,
    source_files,
)

INPUTS = ".inputs"
"""Under results_dir: the functions and rows that `samrpo.train` was given."""

Function = Callable[..., Any]


class Header(NamedTuple):
    """What a pickle needs in order to be loaded, stored before it as a plain tuple.

    A file from an earlier release has only the first two fields, and no module state.
    """

    folders: Sequence[str]
    """The script's `sys.path`."""
    modules: Sequence[str]
    """The user's modules that the function refers to."""
    imported: Sequence[str] = ()
    """More names that it imports when it is called."""
    name: str | None = None
    """The name that `pickled_name` gives it. The file's name differs if an earlier release stored it first."""


@dataclass(frozen=True)
class UserCode:
    """A user's reward, tool or environment, with what a run's id needs to know of it."""

    function: Function
    fingerprint: str
    """A hash of the source of the user's modules that it refers to."""
    sources: Sequence[Path]
    state: State = field(default_factory=dict)
    imports_digest: str | None = None
    """A hash of the user's modules that it imports only when it is called."""


def is_pickled(name: str) -> bool:
    return name.startswith("python.") and "@" in name


def without_bundle(name: str) -> str:
    """Return `python.add@1f` for `python.add@1f@9c`, and any other name as it is."""
    return name.rpartition("@")[0] if _is_bundled(name) else name


def pickle_file(name: str, results: Path) -> Path:
    stem = f"bundle@{name.rpartition('@')[2]}" if _is_bundled(name) else name
    return results / INPUTS / f"{stem}.pkl"


def states_of(functions: Mapping[str, Function], bundled: bool = False) -> dict[str, State]:
    """Return, for each function, what a run must be given of the user's modules that it relies on.

    That is what this process has changed in them and, in a bundle, what they share with the functions.
    """
    sources = {}
    held: set[int] = set()
    for key, function in functions.items():
        hasher = Hasher(io.BytesIO())
        with _explained(function):
            hasher.dump(function)
        sources[key] = set(files_of([*hasher.modules, *hasher.imported]))
        held |= hasher.held

    every_source = sorted({file for files in sources.values() for file in files})
    needed = changed_state(every_source)  # Once, as it imports them all.
    if bundled:
        needed |= shared_state(every_source, held)
    states = {}
    for key, files in sources.items():
        states[key] = {place: value for place, value in needed.items() if file_of(place) in files}
    return states


def pickled_name(function: Function, state: State | None = None, with_hints: bool = False) -> str:
    with _explained(function):
        return f"python.{_own_name(function)}@{hash_of([function, state or {}], with_hints)[:16]}"


def save_pickled(function: Function, state: State, results: Path) -> str:
    """Pickle a function to a file that only this user can read, and return its name."""
    body = io.BytesIO()
    pickler = _dumped(function, state, body)
    own_name = pickled_name(function, state)
    stored = _stored_as(own_name, body, results)
    name, modules = stored if stored else (own_name, sorted(pickler.modules))
    _write(pickle_file(name, results), tuple(_header(own_name, modules, pickler)), body)
    return name


def save_bundle(
    functions: Mapping[str, Function], states: Mapping[str, State], described: Collection[str], results: Path
) -> dict[str, str]:
    """Pickle functions together, and return their names by key. The model is shown the hints of those `described`."""
    names = {}
    headers = {}
    members = {}
    for key, function in functions.items():
        pickler = _dumped(function, states[key], io.BytesIO(), with_hints=key in described)
        name = pickled_name(function, states[key], with_hints=key in described)
        names[key] = name
        headers[name] = tuple(_header(name, sorted(pickler.modules), pickler))
        members[name] = [function, states[key]]

    body = io.BytesIO()
    Pickler(body, with_hints=True).dump(members)
    bundle = hash_of(members)[:12]
    _write(results / INPUTS / f"bundle@{bundle}.pkl", headers, body)
    return {key: f"{name}@{bundle}" for key, name in names.items()}


def copy_of(function: Function) -> Function:
    """Return the function as a run would get it. Calling that leaves the script's variables as they are."""
    body = io.BytesIO()
    _dumped(function, {}, body)
    body.seek(0)
    copy: Function = Unpickler(body).load()[0]
    return copy


def load_user_code(name: str, kind: str, results: Path) -> UserCode:
    """Load what a pickle's name or a dotted path names. `kind` is for messages."""
    if is_pickled(name):
        return load_pickled(name, results)
    module, found = import_named(name, kind)
    return UserCode(found, source_digest(module, found), source_files(module, found))


def load_pickled(name: str, results: Path) -> UserCode:
    try:
        header, function, state = _load(name, results)
        modules = [importlib.import_module(module) for module in header.modules]
    except Exception as error:  # Unpickling imports, and so runs, the user's modules.
        raise UserError(f"Cannot load {name}: {error}. Run the script that defined it again.") from error

    imported = files_of(header.imported)
    sources = set(imported)
    for module in modules:
        sources.update(source_files(module))
    fingerprint = digest([source_digest(module) for module in modules], length=64)
    imports_digest = files_digest(imported) if imported else None
    return UserCode(function, fingerprint, sorted(sources), state, imports_digest)


def modules_needed_by(name: str, results: Path) -> list[str]:
    """Return the names that a pickle imports, as it is loaded or called."""
    header, _, _ = _load(name, results)
    return [*header.modules, *header.imported]


def forget_bundles() -> None:
    """Have each bundle loaded anew, so that two runs that one process plans share no variables."""
    _load_bundle.cache_clear()


def _is_bundled(name: str) -> bool:
    return is_pickled(name) and name.count("@") == 2


def _dumped(function: Function, state: State, file: io.BytesIO, with_hints: bool = False) -> Pickler:
    """Pickle a function and its module state, and return the pickler, which knows what they refer to."""
    pickler = Pickler(file, with_hints)
    with _explained(function):
        pickler.dump([function, state])
    return pickler


def _header(name: str, modules: Sequence[str], pickler: Pickler) -> Header:
    folders = [os.path.abspath(folder) for folder in sys.path]  # noqa: PTH100
    imported = sorted({*pickler.modules, *pickler.imported} - {*modules})
    return Header(folders, modules, imported, name)


def _write(path: Path, header: object, body: io.BytesIO) -> None:
    with atomic(path, private=True) as draft:
        draft.touch(0o600)
        draft.write_bytes(pickle.dumps(header) + body.getbuffer())


def _load(name: str, results: Path) -> tuple[Header, Function, State]:
    if _is_bundled(name):
        return _load_bundle(pickle_file(name, results))[without_bundle(name)]
    with pickle_file(name, results).open("rb") as file:
        header = Header(*pickle.load(file))
        _look_where_the_script_did(header)
        loaded = Unpickler(file, shares_classes=True).load()
    function, state = loaded if header.name else (loaded, {})
    return header, function, state


@cache
def _load_bundle(path: Path) -> dict[str, tuple[Header, Function, State]]:
    """Load a bundle once, so that its members share what they did in the script."""
    with path.open("rb") as file:
        headers = {name: Header(*fields) for name, fields in pickle.load(file).items()}
        for header in headers.values():
            _look_where_the_script_did(header)
        members = Unpickler(file).load()
    return {name: (headers[name], function, state) for name, (function, state) in members.items()}


def _look_where_the_script_did(header: Header) -> None:
    sys.path += [folder for folder in header.folders if folder not in sys.path and not is_library(folder)]


def _stored_as(own_name: str, body: io.BytesIO, results: Path) -> tuple[str, Sequence[str]] | None:
    """Return the name and modules of a stored pickle of the same function. Reusing them keeps its runs' ids."""
    without_hash, _, _ = own_name.partition("@")
    for path in sorted((results / INPUTS).glob(f"{without_hash}@*.pkl")):
        with suppress(Exception), path.open("rb") as file:  # It may need a module or a variable that is gone.
            header = Header(*pickle.load(file))
            if header.name:
                is_same = header.name == own_name
            else:
                # An earlier release named it by another hash. Hash loaded copies of both, as loading may change one.
                copy = Unpickler(io.BytesIO(body.getvalue())).load()
                is_same = hash_of([Unpickler(file).load(), {}]) == hash_of(copy)
            if is_same:
                return path.stem, header.modules
    return None


def _own_name(function: Function) -> str:
    return getattr(function, "__name__", type(function).__name__).strip("<>")


@contextmanager
def _explained(function: Function) -> Iterator[None]:
    """Turn a failure to pickle the function into an error that says what to change."""
    subject = f"The {'class' if isinstance(function, type) else 'function'} {_own_name(function)}"
    try:
        yield
    except HoldsKey as error:
        raise UserError(
            f"{subject} holds {error}, which would be stored with it. Read the key from os.environ inside the function."
        ) from None
    except (TypeError, pickle.PicklingError) as error:
        raise UserError(
            f"{subject} cannot be sent to the run's process: {error}. "
            "Create that object inside the function, or in a module that you import."
        ) from error
