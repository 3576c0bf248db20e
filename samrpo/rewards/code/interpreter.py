"""The Python that runs programs: the caller's own, without its environment or any package but numpy."""

import builtins
import importlib.util
import os
import re
import sys
from functools import cache
from pathlib import Path

EXECUTABLE = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
COMMAND = [str(EXECUTABLE), "-S", "-P", "-B", "-X", "utf8", "-X", "int_max_str_digits=0"]

# Later ones win: Counter is the one from collections.
_OPEN_MODULES = ("typing", "string", "math", "itertools", "functools", "heapq", "bisect", "copy", "collections")
_COMMON_MODULES = {
    *_OPEN_MODULES,
    *("array", "datetime", "decimal", "fractions", "io", "json", "operator", "random", "re", "statistics", "sys"),
}
_SLOW_TO_IMPORT = {*_COMMON_MODULES, "dataclasses", "numpy", "queue", "threading"}
_WORD = re.compile(r"\w+")

_PRIME_MODULES = (
    *("string", "re", "datetime", "collections", "heapq", "bisect", "copy", "math", "random", "statistics"),
    *("itertools", "functools", "operator", "io", "sys", "json"),
)
PRIME_PRELUDE = "\n".join(
    [
        *(f"from {name} import *" for name in ("typing", *_PRIME_MODULES, "builtins")),
        f"import {', '.join(_PRIME_MODULES)}",
        "sys.setrecursionlimit(600_000)",
    ]
)
"""What any program may take for granted in PRIME's harness, which ships with Eurus-2-RL."""


@cache
def library_folders() -> list[Path]:
    """The standard library and the shared libraries beside it. The rest of a prefix may hold a user's files."""
    prefixes = (Path(sys.base_prefix), Path(sys.base_exec_prefix), EXECUTABLE.parent.parent)
    folders = dict.fromkeys(prefix / name for prefix in prefixes for name in ("lib", sys.platlibdir))
    return [folder for folder in folders if folder.is_dir()]


@cache
def numpy_folder() -> Path:
    spec = importlib.util.find_spec("numpy")
    assert spec and spec.origin, "samrpo depends on numpy"
    return Path(spec.origin).parent.resolve()


def environment() -> dict[str, str]:
    return {
        "PATH": os.defpath,
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, library_folders())),
        "PYTHONHASHSEED": "0",  # An answer can follow the order of a set.
        # Each thread of numpy, and each arena of malloc, would reserve part of the memory limit.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "MALLOC_ARENA_MAX": "1",
    }


def modules_to_preload(program: str) -> list[str]:
    """Importing these once, and not in every test, changes nothing but the time taken."""
    return sorted(_SLOW_TO_IMPORT.intersection(_WORD.findall(program)))


def prelude(program: str) -> str:
    """The imports that a function may take for granted, as LeetCode's starter code does with `List`."""
    statements = _import_statements()
    return "\n".join(statements[name] for name in sorted(statements.keys() & _WORD.findall(program)))


@cache
def _import_statements() -> dict[str, str]:
    statements = {}
    for name in _OPEN_MODULES:
        module = importlib.import_module(name)
        for member in getattr(module, "__all__", dir(module)):
            if not member.startswith("_") and not hasattr(builtins, member):  # math.pow is not pow.
                statements[member] = f"from {name} import {member}"
    return statements | {name: f"import {name}" for name in _COMMON_MODULES}
