"""Reward functions that a script or a notebook defines. They are pickled, so that a run's own process can call them.

Such a reward is named `python.NAME@HASH`. The hash covers its code and the values that it uses, but not where it was
defined, so running the script again finds the same run. Its file holds a `Header`, the function, and the module state.
"""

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
from samrpo.rewards.module_state import State, changed_state, file_of
from samrpo.rewards.pickling import Hasher, HoldsKey, Pickler, Unpickler, hash_of
from samrpo.storage import atomic
from samrpo.user_code import files_digest, is_library, source_digest, source_files, users_files, with_imports

INPUTS = ".inputs"
"""Under results_dir: the functions and rows that `samrpo.train` was given."""

Function = Callable[..., Any]


class Header(NamedTuple):
    """It is stored as a plain tuple. Earlier releases stored its first two fields, and no module state."""

    folders: Sequence[str]
    modules: Sequence[str]
    """The user's modules that the function refers to."""
    imported: Sequence[str] = ()
    """More names that it imports when it is called."""
    name: str | None = None
    """The name that its hash gives it. Its file keeps any name that it had before."""


@dataclass(frozen=True)
class UserReward:
    function: Function
    fingerprint: str
    """A hash of the source of the user's modules that it refers to."""
    sources: Sequence[Path]
    state: State = field(default_factory=dict)
    imports_digest: str | None = None
    """A hash of those that it imports only when it is called."""


def is_pickled(reward: str) -> bool:
    return reward.startswith("python.") and "@" in reward


def pickle_file(reward: str, results: Path) -> Path:
    return results / INPUTS / f"{reward}.pkl"


def states_of(functions: Mapping[str, Function]) -> dict[str, State]:
    """Return, for each function, what this process has changed in the user's modules that it relies on."""
    sources = {}
    for name, function in functions.items():
        with _explained(function):
            hasher = Hasher(io.BytesIO())
            hasher.dump(function)
        sources[name] = set(_files_of([*hasher.modules, *hasher.imported]))
    changed = changed_state(sorted(set().union(*sources.values())))  # Once, as it imports them all.
    return {
        name: {place: value for place, value in changed.items() if file_of(place) in own}
        for name, own in sources.items()
    }


def pickled_name(function: Function, state: State | None = None) -> str:
    with _explained(function):
        return f"python.{_own_name(function)}@{hash_of([function, state or {}])[:16]}"


def save_pickled(function: Function, state: State, results: Path) -> str:
    """Pickle a function for its owner alone to read, and return its name."""
    body = io.BytesIO()
    pickler = Pickler(body)
    with _explained(function):
        pickler.dump([function, state])
    own_name = pickled_name(function, state)
    name, modules = _stored_as(own_name, body, results) or (own_name, sorted(pickler.modules))
    folders = [os.path.abspath(folder) for folder in sys.path]  # noqa: PTH100
    imported = sorted({*pickler.modules, *pickler.imported} - {*modules})
    with atomic(pickle_file(name, results), private=True) as draft:
        draft.touch(0o600)
        draft.write_bytes(pickle.dumps((folders, modules, imported, own_name)) + body.getbuffer())
    return name


def load_pickled(reward: str, results: Path) -> UserReward:
    try:
        with pickle_file(reward, results).open("rb") as file:
            header = Header(*pickle.load(file))
            sys.path += [folder for folder in header.folders if folder not in sys.path and not is_library(folder)]
            loaded = Unpickler(file).load()
        modules = [__import__(name, fromlist=["_"]) for name in header.modules]
    except Exception as error:  # Unpickling imports, and so runs, the user's modules.
        raise UserError(f"Cannot load the reward {reward}: {error}. Run the script that defined it again.") from error
    function, state = loaded if header.name else (loaded, {})
    imported = _files_of(header.imported)
    sources = sorted({*imported}.union(*map(source_files, modules)))
    fingerprint = digest(list(map(source_digest, modules)), length=64)
    return UserReward(function, fingerprint, sources, state, files_digest(imported) if imported else None)


def _stored_as(own_name: str, body: io.BytesIO, results: Path) -> tuple[str, Sequence[str]] | None:
    """Return the name and modules of a stored pickle of the same function. Its runs are found by those."""
    for path in sorted((results / INPUTS).glob(f"{own_name.partition('@')[0]}@*.pkl")):
        with suppress(Exception), path.open("rb") as file:  # It may need a module or a variable that is gone.
            header = Header(*pickle.load(file))
            if header.name:
                is_same = header.name == own_name
            else:  # Compare two loaded copies, as loading may change how an object pickles.
                copy = Unpickler(io.BytesIO(body.getvalue())).load()
                is_same = hash_of([Unpickler(file).load(), {}]) == hash_of(copy)
            if is_same:
                return path.stem, header.modules
    return None


def _files_of(names: Sequence[str]) -> tuple[Path, ...]:
    return with_imports(frozenset(source for name in names for source in users_files(name)))


def _own_name(function: Function) -> str:
    return getattr(function, "__name__", type(function).__name__).strip("<>")


@contextmanager
def _explained(function: Function) -> Iterator[None]:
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
