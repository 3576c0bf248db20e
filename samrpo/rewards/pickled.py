"""Reward functions that a script or a notebook defines. They are pickled, so that a run's own process can call them.

Such a reward is named `python.NAME@HASH`. The hash covers its code and the values that it uses, but not where it was
defined, so running the script again finds the same run. Its file holds a `Header`, the function, and the module state.
"""

import importlib
import io
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from samrpo.digest import digest
from samrpo.errors import UserError
from samrpo.rewards.hashing import Hasher, hash_of
from samrpo.rewards.module_state import State, changed_state, file_of
from samrpo.rewards.pickling import HoldsKey, Pickler, Unpickler
from samrpo.storage import atomic
from samrpo.user_code import files_digest, is_library, source_digest, source_files, users_files, with_imports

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
class UserReward:
    """A user's reward function, with what a run's id needs to know of it."""

    function: Function
    fingerprint: str
    """A hash of the source of the user's modules that it refers to."""
    sources: Sequence[Path]
    state: State = field(default_factory=dict)
    imports_digest: str | None = None
    """A hash of the user's modules that it imports only when it is called."""


def is_pickled(reward: str) -> bool:
    return reward.startswith("python.") and "@" in reward


def pickle_file(reward: str, results: Path) -> Path:
    return results / INPUTS / f"{reward}.pkl"


def states_of(functions: Mapping[str, Function]) -> dict[str, State]:
    """Return, for each function, what this process has changed in the user's modules that it relies on."""
    sources = {name: _files_used_by(function) for name, function in functions.items()}
    every_source = sorted({file for files in sources.values() for file in files})
    changed = changed_state(every_source)  # Once, as it imports them all.
    states = {}
    for name, files in sources.items():
        states[name] = {place: value for place, value in changed.items() if file_of(place) in files}
    return states


def pickled_name(function: Function, state: State | None = None) -> str:
    with _explained(function):
        return f"python.{_own_name(function)}@{hash_of([function, state or {}])[:16]}"


def save_pickled(function: Function, state: State, results: Path) -> str:
    """Pickle a function to a file that only this user can read, and return the reward's name."""
    body = io.BytesIO()
    pickler = Pickler(body)
    with _explained(function):
        pickler.dump([function, state])
    own_name = pickled_name(function, state)
    stored = _stored_as(own_name, body, results)
    name, modules = stored if stored else (own_name, sorted(pickler.modules))

    folders = [os.path.abspath(folder) for folder in sys.path]  # noqa: PTH100
    imported = sorted({*pickler.modules, *pickler.imported} - {*modules})
    header = Header(folders, modules, imported, own_name)
    with atomic(pickle_file(name, results), private=True) as draft:
        draft.touch(0o600)
        draft.write_bytes(pickle.dumps(tuple(header)) + body.getbuffer())
    return name


def load_pickled(reward: str, results: Path) -> UserReward:
    try:
        with pickle_file(reward, results).open("rb") as file:
            header = Header(*pickle.load(file))
            sys.path += [folder for folder in header.folders if folder not in sys.path and not is_library(folder)]
            loaded = Unpickler(file).load()
        modules = [importlib.import_module(name) for name in header.modules]
    except Exception as error:  # Unpickling imports, and so runs, the user's modules.
        raise UserError(f"Cannot load the reward {reward}: {error}. Run the script that defined it again.") from error

    function, state = loaded if header.name else (loaded, {})
    imported = _files_of(header.imported)
    sources = set(imported)
    for module in modules:
        sources.update(source_files(module))
    fingerprint = digest([source_digest(module) for module in modules], length=64)
    imports_digest = files_digest(imported) if imported else None
    return UserReward(function, fingerprint, sorted(sources), state, imports_digest)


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


def _files_used_by(function: Function) -> set[Path]:
    with _explained(function):
        hasher = Hasher(io.BytesIO())
        hasher.dump(function)
    return set(_files_of([*hasher.modules, *hasher.imported]))


def _files_of(names: Sequence[str]) -> tuple[Path, ...]:
    return with_imports(frozenset(source for name in names for source in users_files(name)))


def _own_name(function: Function) -> str:
    return getattr(function, "__name__", type(function).__name__).strip("<>")


@contextmanager
def _explained(function: Function) -> Iterator[None]:
    """Turn a failure to pickle the function into an error that says what to change."""
    try:
        yield
    except HoldsKey as error:
        raise UserError(
            f"The reward {_own_name(function)} holds {error}, which would be stored with it. "
            "Read the key from os.environ inside the function."
        ) from None
    except (TypeError, pickle.PicklingError) as error:
        raise UserError(
            f"The reward {_own_name(function)} cannot be sent to the run's process: {error}. "
            "Create that object inside the function, or in a module that you import."
        ) from error
