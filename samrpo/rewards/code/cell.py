"""The program that runs a call of the tool `python`, inside the sandbox. The model's code comes on stdin.

As a notebook does with a cell, it prints a final expression's value, or the end of a traceback.
"""

import ast
import linecache
import os
import sys
import warnings
from types import ModuleType

FILE_NAME = "<cell>"
FRAMES_SHOWN = 3


def main() -> None:
    source = sys.stdin.read()
    linecache.cache[FILE_NAME] = (len(source), None, source.splitlines(keepends=True), FILE_NAME)
    _merge_output()
    _seed_generators(source)
    try:
        _run(source)
    except BaseException as error:
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        if not is_clean_exit:
            _print_traceback(error)
            sys.exit(1)


def _merge_output() -> None:
    """Send errors and warnings to stdout, in order, and without the paths of this machine."""
    os.dup2(1, 2)
    sys.stdout = os.fdopen(1, "w", buffering=1, errors="replace", closefd=False)
    sys.stderr = sys.stdout
    warnings.formatwarning = lambda message, category, *_, **__: f"{category.__name__}: {message}\n"


def _seed_generators(source: str) -> None:
    """Seed numpy's and sympy's generators. Those that the code mentions are loaded, and `random` is seeded already."""
    if "numpy" in sys.modules and "random" in source:
        import random

        vars(random)["_urandom"] = random.Random(0).randbytes  # Where `default_rng()` gets its entropy.
        __import__("numpy").random.seed(0)
    if "sympy" in sys.modules:
        sys.modules["sympy.core.random"].seed(0)


def _run(source: str) -> None:
    module = ModuleType("__main__")
    sys.modules["__main__"] = module
    tree = ast.parse(source, FILE_NAME)
    last = tree.body[-1] if tree.body else None
    if not isinstance(last, ast.Expr):
        exec(compile(tree, FILE_NAME, "exec"), vars(module))
        return

    tree.body.pop()
    exec(compile(tree, FILE_NAME, "exec"), vars(module))
    value = eval(compile(ast.Expression(last.value), FILE_NAME, "eval"), vars(module))
    if value is not None:
        print(repr(value))


def _print_traceback(error: BaseException) -> None:
    """Print the error, after its last frames in the model's own code."""
    import traceback

    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == FILE_NAME]
    lines = [*traceback.format_list(frames[-FRAMES_SHOWN:]), *traceback.format_exception_only(error)]
    print("".join(lines), end="", file=sys.stderr)


if __name__ == "__main__":
    main()
