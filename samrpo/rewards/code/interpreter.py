"""The Python that runs programs, and what it imports for them.

It is the caller's interpreter, without the caller's environment variables, and with only the packages that a job names.
"""

import builtins
import importlib.util
import os
import re
import sys
from collections.abc import Collection
from functools import cache
from pathlib import Path

EXECUTABLE = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
COMMAND = [str(EXECUTABLE), "-S", "-P", "-B", "-X", "utf8", "-X", "int_max_str_digits=0"]
GRADING_PACKAGES = ("numpy",)

# A function may use these modules' names without importing them. Later ones win: Counter is from collections.
_STAR_MODULES = ("typing", "string", "math", "itertools", "functools", "heapq", "bisect", "copy", "collections")
_COMMON_MODULES = {
    *_STAR_MODULES,
    *("array", "datetime", "decimal", "fractions", "io", "json", "operator", "random", "re", "statistics", "sys"),
}
_SLOW_TO_IMPORT = {*_COMMON_MODULES, "dataclasses", "queue", "threading"}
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
"""What PRIME's harness, which ships with Eurus-2-RL, runs before every program."""


@cache
def library_folders() -> list[Path]:
    """Return the folders of the standard library and shared libraries. The rest of a prefix may hold user files."""
    prefixes = (Path(sys.base_prefix), Path(sys.base_exec_prefix), EXECUTABLE.parent.parent)
    folders = dict.fromkeys(prefix / name for prefix in prefixes for name in ("lib", sys.platlibdir))
    return [folder for folder in folders if folder.is_dir()]


@cache
def package_folder(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    assert spec and spec.origin, f"samrpo depends on {name}"
    return Path(spec.origin).parent.resolve()


def site_folders(packages: Collection[str]) -> list[Path]:
    """Return the folders that these packages are installed in."""
    return list(dict.fromkeys(package_folder(name).parent for name in packages))


def environment() -> dict[str, str]:
    return {
        "PATH": os.defpath,
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, library_folders())),
        "PYTHONHASHSEED": "0",  # An output can depend on a set's iteration order.
        # Each thread of numpy, and each arena of malloc, would reserve part of the memory limit.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "MALLOC_ARENA_MAX": "1",
    }


def modules_to_preload(program: str, packages: Collection[str] = GRADING_PACKAGES) -> list[str]:
    """Return the slow modules that the program mentions. Importing them once, not in every test, only saves time."""
    return sorted(_SLOW_TO_IMPORT.union(packages).intersection(_WORD.findall(program)))


def implicit_imports(program: str) -> str:
    """Return imports for the common names that a function uses. LeetCode's starter code, say, uses `List` bare."""
    statements = _import_statements()
    words = sorted(set(_WORD.findall(program)))
    return "\n".join(statements[word] for word in words if word in statements)


@cache
def _import_statements() -> dict[str, str]:
    """Map each name that needs no import to the statement that imports it."""
    statements = {}
    for name in _STAR_MODULES:
        module = importlib.import_module(name)
        for member in getattr(module, "__all__", dir(module)):
            if not member.startswith("_") and not hasattr(builtins, member):  # math.pow is not pow.
                statements[member] = f"from {name} import {member}"
    return statements | {name: f"import {name}" for name in _COMMON_MODULES}
