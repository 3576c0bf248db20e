"""Pickle a script's objects without its secrets."""

import dis
import functools
import os
import pickle
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any, get_type_hints

import cloudpickle

from samrpo.errors import UserError
from samrpo.secrets import (
    KEY_IN_TEXT,
    LIKE_A_KEY,
    PASSWORD_IN_CODE,
    SHORTEST_REDACTED,
    is_secret_variable,
    map_queries,
    names_a_key_in_query,
    names_a_secret,
    read_secret,
    slow_digest,
)
from samrpo.user_code import is_importable, is_library

CachedFunction = type(functools.cache(print))
LONGEST_SEARCHED = 100_000
"""Longer bytes are an array's, and too slow to search for a key's format."""


class HoldsKey(Exception):
    """The object holds a key that would be written to disk."""


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the environment, and text that comes from a variable which may be a key, as references.

    `Unpickler` fills them in from its own environment. A reference is one of:

    - `"environ"` or `"environb"`, for that attribute of `os`.
    - A dict, for a copy of the environment. It holds only the entries that the script added or changed.
    - `(variable, pieces)`, for text that holds a variable's value between those pieces. Unless the variable is a
      secret, a slow hash of the value follows: it may be a setting, which must not change.

    `with_hints` keeps functions' type hints readable, as a tool's must be.
    """

    def __init__(self, file: IO[bytes], with_hints: bool = False) -> None:
        super().__init__(file)
        self.with_hints = with_hints
        self.modules: set[str] = set()
        """The user's modules that the object refers to. Whoever loads it imports those."""
        self.imported: set[str] = set()
        """The names that its own code imports."""
        self._by_value: set[ModuleType] = set()
        """The user's modules that a run could not import, and that are pickled whole."""
        self._copied: dict[str, str] = {}
        """Maps each value that the object holds beside its variable's name, as a dict or a pair does, to that name."""
        self._environment = dict(os.environ)
        self._variables = _variables_like_keys(frozenset(self._environment.items()))

    def dump(self, value: Any) -> None:
        try:
            super().dump(value)
        finally:
            while self._by_value:
                cloudpickle.unregister_pickle_by_value(self._by_value.pop())

    def persistent_id(self, value: Any) -> Any:
        """Return the reference that is stored in a value's place, or None to have the value pickled as usual."""
        if isinstance(value, os._Environ):
            return "environb" if value is os.environb else "environ"
        if type(value) is dict and self._is_copy_of_environment(value):
            return {name: item for name, item in value.items() if not self._is_in_environment(name, item)}

        # A dict or a pair may hold a variable's name with its value. That text is pickled next, as a reference.
        if isinstance(value, dict):
            self._note_variables(value.items())
        if isinstance(value, tuple) and len(value) == 2:
            self._note_variables([value])

        variable = self._variable_in(value) if type(value) is str else None
        if variable:
            return self._reference_to(variable, value)
        self.refuse_keys(value)
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self._note_module(value.__name__)
        elif isinstance(value, FunctionType | type | CachedFunction):
            self._note_module(value.__module__)
        elif isinstance(value, CodeType):
            self.imported.update(_imported_names(value))
            self.refuse_keys(_named_constants(value))
        if isinstance(value, FunctionType):
            self.refuse_keys(closure_of(value))
        if isinstance(value, CachedFunction) and not self._is_imported(value):
            return _cached, (value.__wrapped__, value.cache_parameters())

        reduced = super().reducer_override(value)
        if self.with_hints and isinstance(value, FunctionType) and reduced is not NotImplemented:
            _, slots = reduced[2]
            with suppress(Exception):  # A hint that is text may not evaluate. It is then no tool's, or is refused.
                slots["__annotations__"] = get_type_hints(value, include_extras=True)  # Its globals stay behind.
        return reduced

    def refuse_keys(self, value: Any) -> None:
        """Raise HoldsKey if the value has a key that no reference can stand for."""
        if isinstance(value, dict):
            for name, item in value.items():
                if self._is_named_key(name, _as_text(item)):
                    raise HoldsKey(f"a key, as {name}")
        if isinstance(value, bytes | bytearray):
            for text, variable in self._variables.items():
                if os.fsencode(text) in value:
                    raise HoldsKey(f"the value of {variable}, as bytes")
        text = _as_text(value)
        if any(_is_real_key(found[0]) for found in KEY_IN_TEXT.finditer(text)):
            raise HoldsKey("a key")
        map_queries(text, _refuse_key_in_query)

    def _is_named_key(self, name: Any, text: str) -> bool:
        """Return whether it is a key under a name such as `api_key`, and comes from no variable."""
        if not (isinstance(name, str) and re.fullmatch(LIKE_A_KEY, text) and names_a_secret(name, text)):
            return False
        return not any(known in text for known in self._variables)

    def _reference_to(self, variable: str, text: str) -> tuple[Any, ...]:
        value = self._environment[variable]
        pieces = text.split(value)
        if is_secret_variable(variable):
            return variable, pieces
        return variable, pieces, slow_digest(value)

    def _note_variables(self, pairs: Iterable[tuple[Any, ...]]) -> None:
        for name, item in pairs:
            if isinstance(item, str) and len(item) >= SHORTEST_REDACTED and self._is_in_environment(name, item):
                self._copied[item] = os.fsdecode(name)

    def _variable_in(self, value: str) -> str | None:
        """Return the variable that a text comes from, if that should not be stored."""
        for text, variable in self._variables.items():
            if text not in value:
                continue
            # The path of a script may well have the name of a job or of a conda environment in it.
            is_harmless_path = not is_secret_variable(variable) and value.startswith("/")
            if not is_harmless_path:
                return variable
        return self._copied.get(value)

    def _is_in_environment(self, name: Any, item: Any) -> bool:
        is_text = isinstance(name, str | bytes) and isinstance(item, str | bytes)
        return is_text and self._environment.get(os.fsdecode(name)) == os.fsdecode(item)

    def _is_copy_of_environment(self, value: Mapping[Any, Any]) -> bool:
        """Return whether a dict has `PATH`, and most of its entries are in the environment.

        It need not have every variable, since libraries set more after a copy is made.
        """
        if "PATH" not in value:
            return False
        return sum(self._is_in_environment(name, item) for name, item in value.items()) > len(value) / 2

    def _is_imported(self, function: Any) -> bool:
        """Return whether a run will find the function by its module and name."""
        module = sys.modules.get(function.__module__)
        if function.__module__ == "__main__" or module in self._by_value:
            return False
        return getattr(module, function.__qualname__, None) is function

    def _can_import(self, module: str, file: str) -> bool:
        return is_importable(module, file)

    def _note_module(self, name: str) -> None:
        """Note a user's module. If a run could not import it by its name, pickle what it defines whole."""
        file = getattr(sys.modules.get(name), "__file__", None)
        if name == "__main__" or name in self.modules or not file:
            return
        if is_library(file) or name.partition(".")[0] == "samrpo":
            return
        if self._can_import(name, file):
            self.modules.add(name)
        elif name not in cloudpickle.list_registry_pickle_by_value():
            self._by_value.add(sys.modules[name])
            cloudpickle.register_pickle_by_value(sys.modules[name])


class Unpickler(pickle.Unpickler):
    """Loads what `Pickler` wrote, with each reference filled in.

    A class is never the script's own, which cloudpickle would find, and whose methods it would cut off from their
    globals. With `shares_classes`, pickles that hold the same class get one copy of it.
    """

    def __init__(self, file: IO[bytes], shares_classes: bool = False) -> None:
        super().__init__(file)
        self._shares_classes = shares_classes

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if not (module.startswith("cloudpickle") and name in ("_make_skeleton_class", "_make_skeleton_enum")):
            return found

        def make_class(*arguments: Any) -> Any:
            *definition, tracking_id, extra = arguments
            return found(*definition, f"copy of {tracking_id}" if self._shares_classes else None, extra)

        return make_class

    def persistent_load(self, reference: Any) -> Any:
        if isinstance(reference, str):
            return getattr(os, reference)
        if isinstance(reference, dict):
            return {**os.environ, **reference}
        variable, pieces = reference[:2]
        value = read_secret(variable)
        has_hash = len(reference) > 2
        if has_hash and reference[2] != slow_digest(value):
            raise UserError(f"the environment variable {variable} has another value than it had")
        return value.join(pieces)


def _cached(function: FunctionType, parameters: Mapping[str, Any]) -> Any:
    """Rebuild a cached function. Stored pickles refer to this by its module and name."""
    return functools.lru_cache(**parameters)(function)


@functools.lru_cache(maxsize=1)
def _variables_like_keys(environment: frozenset[tuple[str, str]]) -> dict[str, str]:
    """Map each value in the environment that may be or hold a key to its variable, longest first."""
    found: dict[str, str] = {}
    longest_first = sorted(environment, key=lambda item: (-len(item[1]), item[0]))
    for name, value in longest_first:
        if len(value) < SHORTEST_REDACTED or not _may_be_key(name, value):
            continue
        # Of two variables with one value, keep the one that is known to be a secret.
        if value not in found or not is_secret_variable(found[value]):
            found[value] = name
    return found


def _may_be_key(variable: str, value: str) -> bool:
    if is_secret_variable(variable) or re.fullmatch(LIKE_A_KEY, value) or KEY_IN_TEXT.search(value):
        return True
    return bool(re.search(PASSWORD_IN_CODE, variable)) and not value.startswith("/")


def _is_real_key(text: str) -> bool:
    """Return False for what only stands where a key would: `{user}:{password}`, `YOUR_TOKEN`, or a short word."""
    is_template = "{" in text or re.fullmatch("[A-Z_]+", text)
    is_short_word = not re.search(r"[\d:]|.{20}", text)  # It has no digit or colon, and under 20 characters.
    return not is_template and not is_short_word


def _as_text(value: Any) -> str:
    if isinstance(value, bytes | bytearray) and len(value) <= LONGEST_SEARCHED:
        return value.decode("latin-1")
    return value if isinstance(value, str) else ""


def closure_of(function: FunctionType) -> dict[str, Any]:
    """Return the variables of a function's closure."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            values[name] = cell.cell_contents
    return values


def _named_constants(code: CodeType) -> dict[str, Any]:
    """Return the constants that code assigns to its variables, or passes as a call's last keyword."""
    constants = {}
    steps = list(dis.get_instructions(code))
    for load, step, following in zip(steps, steps[1:], steps[2:], strict=False):
        if load.opname != "LOAD_CONST":
            continue
        if step.opname == "STORE_FAST_LOAD_FAST":  # Python 3.13 joins two steps, and gives both of their names.
            constants[step.argval[0]] = load.argval
        elif step.opname.startswith("STORE_"):
            constants[step.argval] = load.argval
        elif step.opname == "KW_NAMES" or following.opname == "CALL_KW":  # The latter since Python 3.13.
            keywords = code.co_consts[step.arg or 0]
            constants[keywords[-1]] = load.argval
    return constants


def _refuse_key_in_query(name: str, value: str) -> str:
    if names_a_key_in_query(name, value) and re.fullmatch(LIKE_A_KEY, value):
        raise HoldsKey(f"a key, as a URL's {name}")
    return value


def _imported_names(code: CodeType) -> Iterator[str]:
    """Yield what code imports: `a` and `a.b` for `from a import b`, as either may be a module."""
    module = ""
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME":
            module = step.argval
            yield module
        elif step.opname == "IMPORT_FROM":
            yield f"{module}.{step.argval}"
