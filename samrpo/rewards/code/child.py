"""The process that runs one test, inside the sandbox: it applies the resource limits, then executes the program."""

import gc
import marshal
import os
import resource
import site
import sys

# Importing `typing`, `signal` or `types` would slow the start of every program.
TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from threading import ExceptHookArgs
    from types import CodeType, ModuleType
else:
    import _signal as signal

    ModuleType = type(sys)

FILE_NAME = "program.py"
MAX_OPEN_FILES = 64
STACK_BYTES = 120 << 20  # Linux keeps at least this much room for the main thread.
FUNCTION_RECURSION_LIMIT = 500_000


def prepare(function_name: str | None, prelude: str, preload: list[str]) -> dict[str, object]:
    """Do the imports that all tests share, once, before forking. Return the program's initial globals."""
    site.setquit()  # `python -S` leaves out exit() and quit().
    sys.argv = [FILE_NAME]
    for name in preload:
        __import__(name)
    if function_name:
        __import__("json")
    if "threading" in sys.modules:
        vars(sys.modules["threading"])["excepthook"] = _exit_on_thread_error
    names: dict[str, object] = {"__file__": FILE_NAME}
    exec(prelude, names)
    return names


def apply_limits(seconds: float, memory_bytes: int, output_bytes: int, processes: int | None, user: int | None) -> None:
    os.setsid()
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGCHLD, signal.SIGPROF, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if user is not None:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    if processes:
        _set_limit(resource.RLIMIT_NPROC, processes)
    if sys.platform == "linux":  # macOS refuses both.
        _set_limit(resource.RLIMIT_AS, memory_bytes)
        _set_limit(resource.RLIMIT_STACK, STACK_BYTES, may_be_raised=True)
    _set_limit(resource.RLIMIT_FSIZE, output_bytes)
    _set_limit(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
    _set_limit(resource.RLIMIT_CORE, 0)
    _set_limit(resource.RLIMIT_CPU, int(seconds) + 2)  # For a program that turns off the timer.
    signal.setitimer(signal.ITIMER_PROF, seconds)
    _redirect_to_null(2)  # Last, since it was the channel to the grader.
    os.closerange(3, MAX_OPEN_FILES)


def run(code: "CodeType", names: dict[str, object], function_name: str | None) -> None:
    """Execute the program, or call its function. Exit with status 1 if it raises."""
    # A function's file is imported, so that a demonstration under `if __name__ == "__main__"` does not run.
    module = ModuleType("program" if function_name else "__main__")
    vars(module).update(names)
    sys.modules[module.__name__] = module
    if "random" in sys.modules:
        sys.modules["random"].seed(0)
    try:
        if function_name:
            _call(code, module, function_name)
        else:
            exec(code, vars(module))
    except SystemExit as request:
        if request.code not in (None, 0):
            os._exit(1)
    except BaseException:
        os._exit(1)
    if not _has_work_at_exit():  # Python's own exit takes longer than most tests.
        sys.stdout.flush()
        os._exit(0)


def _has_work_at_exit() -> bool:
    """Return whether threads, exit handlers, other streams or finalisers may still write output."""
    if any(name in sys.modules for name in ("atexit", "ctypes", "threading")):
        return True
    if sys.__stdout__ is None or sys.stdout is not sys.__stdout__ or sys.__stdout__.closed:
        return True
    programs_own_types = set(map(type, gc.get_objects()))  # The supervisor froze its objects, which leaves them out.
    return any(hasattr(kind, "__del__") for kind in programs_own_types)


def _call(code: "CodeType", module: ModuleType, function_name: str) -> None:
    """Call the function with the arguments on stdin, and write its result to stdout as JSON. Drop what it prints."""
    from json import dumps

    arguments = marshal.loads(sys.stdin.buffer.read())
    with os.fdopen(os.dup(1), "w") as result:
        _redirect_to_null(1)
        sys.setrecursionlimit(FUNCTION_RECURSION_LIMIT)
        exec(code, vars(module))
        is_method = hasattr(getattr(module, "Solution", None), function_name)
        owner = module.Solution() if is_method else module
        returned = getattr(owner, function_name)(*arguments)
        try:
            result.write(dumps(returned, default=_to_json))
        except (TypeError, ValueError):
            result.write("something that JSON cannot hold")
    os._exit(0)


def _to_json(value: object) -> object:
    """Convert numpy's arrays and numbers, Fraction and Decimal to values that JSON can hold."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "as_integer_ratio"):
        numerator, denominator = value.as_integer_ratio()
        return numerator if denominator == 1 else numerator / denominator
    raise TypeError


def _exit_on_thread_error(failure: "ExceptHookArgs") -> None:
    """Exit with status 1 if a thread raises. Python would print the exception and still exit with 0."""
    if failure.exc_type is not SystemExit:
        os._exit(1)


def _set_limit(kind: int, value: int, *, may_be_raised: bool = False) -> None:
    _, hard_limit = resource.getrlimit(kind)
    if hard_limit != resource.RLIM_INFINITY:
        value = min(value, hard_limit)
    resource.setrlimit(kind, (value, hard_limit if may_be_raised else value))


def _redirect_to_null(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, descriptor)
    os.close(null)
