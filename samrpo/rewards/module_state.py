"""What a script has changed in the user's modules, as by `my_rewards.SCALE = 0.25`.

A run imports those modules afresh, so it is given each value that differs from a fresh import's. This module is also
the program that makes that import, in a process of its own.
"""

import importlib
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection, Container, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial, reduce
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from samrpo.errors import UserError
from samrpo.rewards.hashing import hash_of, members
from samrpo.user_code import files_digest

State = dict[str, Any]
"""Values by their place: `module:NAME`, or `module:Class.NAME`."""

UNPICKLABLE = "unpicklable "
ABSENT = object()

_as_imported: WeakKeyDictionary[ModuleType, dict[str, str]] = WeakKeyDictionary()
"""The hashes of a module's values when it was first seen. A notebook keeps that module after its file is edited."""
_in_force: set[str] = set()
"""The places that `applied` has filled."""


def changed_state(sources: Collection[Path]) -> State:
    """Return the values that this process has changed in the modules of these files."""
    modules = _loaded_modules(sources)
    if not modules:
        return {}
    import_afresh = partial(_fresh_hashes, tuple(modules), files_digest(tuple(sources)), tuple(sys.path))
    fresh = import_afresh(attempt=1)  # Each attempt is one new process, however often it is asked for.

    changed = {}
    for name, module in modules.items():
        if name not in fresh:
            continue
        as_imported = _as_imported.setdefault(module, fresh[name])
        for place, value in _values(name, module).items():
            live_hash = _hash(value)
            fresh_hash = fresh[name].get(place)
            if live_hash in (as_imported.get(place), fresh_hash):
                continue
            second_fresh_hash = import_afresh(attempt=2)[name].get(place)
            if second_fresh_hash != fresh_hash:
                continue  # It differs at every import, as the time or a random draw does.
            if live_hash.startswith(UNPICKLABLE) and _sets_itself(place):
                continue
            changed[place] = value
    return changed


def shared_state(sources: Collection[Path], held: Container[int]) -> State:
    """Return the mutable values of these files' modules whose ids are in `held`.

    After `from game import SCORES`, a script's function is pickled with a copy of that table. The module must get it.
    """
    shared = {}
    for name, module in _loaded_modules(sources).items():
        for place, value in _values(name, module).items():
            is_mutable = not isinstance(value, Hashable) or (hasattr(value, "__dict__") and not callable(value))
            if id(value) in held and is_mutable:
                shared[place] = value
    return shared


def _loaded_modules(sources: Collection[Path]) -> dict[str, ModuleType]:
    """Return the modules that this process has imported from these files, by name."""
    files = set(map(str, sources))
    return {
        name: module
        for name, module in sorted(sys.modules.items())
        if isinstance(module, ModuleType) and vars(module).get("__file__") in files and name != "__main__"
    }


def file_of(place: str) -> Path:
    module, _, _ = place.partition(":")
    return Path(str(sys.modules[module].__file__))


@contextmanager
def applied(state: State) -> Iterator[None]:
    """Give the modules these values for a while. One process may score with the rewards of several runs.

    What an outer block has applied stays, so that a reward sees what the tools have set.
    """
    before = {place: _swap(place, value) for place, value in state.items() if place not in _in_force}
    _in_force.update(before)
    try:
        yield
    finally:
        _in_force.difference_update(before)
        for place, value in reversed(before.items()):
            state[place] = _swap(place, value)  # Keep what the code itself has set, for its next call.


def _swap(place: str, value: Any) -> Any:
    """Put a value in its place, and return the one that was there. Either may be ABSENT."""
    module, _, path = place.partition(":")
    *owners, name = path.split(".")
    owner = reduce(getattr, owners, importlib.import_module(module))
    before = vars(owner).get(name, ABSENT)
    if value is not ABSENT:
        setattr(owner, name, value)
    elif before is not ABSENT:
        delattr(owner, name)
    return before


def _values(name: str, module: ModuleType) -> State:
    """Return a module's variables, and the attributes of the classes and functions that it defines."""
    values: State = {}
    for variable, value in members(module).items():
        if isinstance(value, ModuleType):
            continue
        is_own = isinstance(value, FunctionType | type) and value.__module__ == name and value.__name__ == variable
        if is_own:
            values |= {f"{name}:{variable}.{inner}": item for inner, item in members(value).items()}
        else:
            values[f"{name}:{variable}"] = value
    return values


def _hash(value: Any) -> str:
    if isinstance(value, FunctionType | type) and _has_own_name(value):  # Most of a large package, and quick.
        return f"{value.__module__}.{value.__qualname__}"
    try:
        return hash_of(value)
    except Exception:  # An object's own `__reduce__` may raise anything.
        return UNPICKLABLE + type(value).__name__


def _has_own_name(value: FunctionType | type) -> bool:
    """Return whether its name in its module leads to it. A script's does not count, as that is never imported."""
    found: Any = sys.modules.get(value.__module__) if value.__module__ != "__main__" else None
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def _sets_itself(place: str) -> bool:
    """Return whether the module's own code sets the variable, as it would a client that is opened on first use."""
    name = re.escape(re.split("[:.]", place)[-1])
    # `global client`, `Service.client = ` or `client["a"] = `
    assignment = rf"global [\w, ]*\b{name}\b|\.{name} = |\b{name}\[.*\] = "
    return bool(re.search(assignment.encode(), file_of(place).read_bytes()))


@cache
def _fresh_hashes(
    modules: tuple[str, ...], source_digest: str, path: tuple[str, ...], attempt: int
) -> dict[str, dict[str, str]]:
    """Import the modules in a new process, and return their values' hashes, by module and place.

    A module that fails to import is left out. `source_digest` and `attempt` only key the cache.
    """
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "hashes.json")
        file.write_text(json.dumps([modules, path]))
        done = subprocess.run(
            [sys.executable, "-B", "-m", __name__, str(file)], stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if done.returncode:
            raise UserError(f"A new process cannot import {', '.join(modules)}: {done.stderr.strip()[-300:]}")
        hashes: dict[str, dict[str, str]] = json.loads(file.read_text())
    return hashes


def main(file: Path) -> None:
    """Replace a file that names modules and a search path with the hashes of those modules' values."""
    names, path = json.loads(file.read_text())
    sys.path[:] = path
    modules = {}
    for name in names:
        with suppress(Exception):  # If the run needs this module, it reports the error.
            modules[name] = importlib.import_module(name)
    hashes = {}
    for name, module in modules.items():
        hashes[name] = {place: _hash(value) for place, value in _values(name, module).items()}
    file.write_text(json.dumps(hashes))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
