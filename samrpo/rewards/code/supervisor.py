"""Inside the sandbox: compiles one program, then forks, watches and clears away a child for each test.

Starting this is most of what a program costs, so it and `child` import only what is built in and quick.
"""

import gc
import os
import select
import sys
import time

from samrpo.rewards.code.child import FILE_NAME, confine, prepare, run

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from types import CodeType
    from typing import Any
else:
    import _signal as signal

CHANNEL = 2
TICK_SECONDS = 0.05
SPARE_IDLE_SECONDS = 1.0

_OUT_OF_TIME = {signal.SIGPROF, signal.SIGXCPU}
_OWN_DOING = {
    *(signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV, signal.SIGSYS, signal.SIGTRAP),
    *(signal.SIGALRM, signal.SIGVTALRM, signal.SIGPIPE, signal.SIGXFSZ),
}


def serve(
    source: str, function_name: str | None, prelude: str, preload: list[str], packages: str, limits: "dict[str, Any]"
) -> None:
    sys.path.append(packages)
    code = _compile(source)  # First: under a prelude's recursion limit, deep nesting would overflow the stack.
    names = prepare(function_name, prelude, preload)
    wake_up = _wake_when_a_child_ends()
    gc.freeze()  # Or each child would copy the pages that its collector visits.
    _reply("ready")
    while os.read(CHANNEL, 1):
        if code is None:
            _reply("crashed")
        elif pid := os.fork():
            ending = _watch(pid, wake_up, limits["seconds"])
            _clear_away(pid)
            _reply(ending)
        else:
            _confine_or_report(limits)
            run(code, names, function_name)
            return  # Through Python's own exit, which joins threads and flushes files.
    os._exit(0)


def _compile(source: str) -> "CodeType | None":
    try:
        return compile(source.removeprefix("\ufeff"), FILE_NAME, "exec")
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):  # The last two: too deeply nested.
        return None


def _wake_when_a_child_ends() -> int:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGINT, signal.SIGUSR2})
    return reader


def _confine_or_report(limits: "dict[str, Any]") -> None:
    try:
        confine(**limits)
    except Exception as error:
        _reply(f"fault: cannot confine the test: {error!r}")
        os._exit(1)


def _watch(pid: int, wake_up: int, seconds: float) -> str:
    """The kernel limits CPU time. This limits time asleep, which a busy machine does not add to."""
    idle, last_look = 0.0, time.monotonic()
    while idle < seconds + SPARE_IDLE_SECONDS:
        readable, _, _ = select.select([wake_up, CHANNEL], [], [], TICK_SECONDS)
        if CHANNEL in readable:  # The grader has gone.
            _clear_away(pid)
            os._exit(0)
        if readable:
            os.read(wake_up, 4096)
        changed, status, usage = os.wait4(pid, os.WNOHANG | os.WUNTRACED)
        if changed:
            return "timed out" if usage.ru_utime + usage.ru_stime > seconds else _ending(status)
        if time.monotonic() >= last_look + TICK_SECONDS:
            idle, last_look = idle + TICK_SECONDS * _is_asleep(pid), time.monotonic()
    return "timed out"


def _ending(status: int) -> str:
    if os.WIFEXITED(status):
        return "crashed" if os.WEXITSTATUS(status) else "finished"
    number = os.WSTOPSIG(status) if os.WIFSTOPPED(status) else os.WTERMSIG(status)
    if number in _OUT_OF_TIME:
        return "timed out"
    return "crashed" if number in _OWN_DOING else f"signal {number}"


def _is_asleep(pid: int) -> bool:
    """Whether none of its threads has, or waits for, a core or a disk."""
    try:
        for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
            with open(f"/proc/{pid}/task/{thread}/stat", "rb") as stat:  # noqa: PTH123
                if stat.read().rpartition(b")")[2].split()[0] in (b"R", b"D"):
                    return False
    except (OSError, IndexError):
        pass  # A thread has just ended, or there is no /proc and all time counts.
    return True


def _clear_away(pid: int) -> None:
    everything_in_the_sandbox, its_group = -1, -pid
    try:  # noqa: SIM105
        os.kill(everything_in_the_sandbox if os.getpid() == 1 else its_group, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        pass
    try:
        while True:
            os.wait()
    except ChildProcessError:
        pass


def _reply(line: str) -> None:
    os.write(CHANNEL, f"{line}\n".encode())
