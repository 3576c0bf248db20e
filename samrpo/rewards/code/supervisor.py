"""The sandbox's first process: compile one program, then fork, time and reap a child for each test.

Starting this process is most of the cost of grading, so it and `child` import only fast, built-in modules.
"""

import gc
import os
import select
import sys
import time

from samrpo.rewards.code.child import FILE_NAME, apply_limits, prepare, run

TYPE_CHECKING = False  # `typing` and `signal` are too slow to import.
if TYPE_CHECKING:
    import signal
    from types import CodeType
    from typing import Any
else:
    import _signal as signal

CHANNEL = 2
"""The descriptor of stderr, which is the socket to the grader."""
TICK_SECONDS = 0.05
IDLE_GRACE_SECONDS = 1.0

_TIME_OUT_SIGNALS = {signal.SIGPROF, signal.SIGXCPU}
_CRASH_SIGNALS = {
    *(signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV, signal.SIGSYS, signal.SIGTRAP),
    *(signal.SIGALRM, signal.SIGVTALRM, signal.SIGPIPE, signal.SIGXFSZ),
}


def serve(
    source: str,
    function_name: str | None,
    prelude: str,
    preload: list[str],
    site_folders: list[str],
    blocked_signals: list[int],
    limits: "dict[str, Any]",
) -> None:
    """Run one test for each byte that the grader sends, and reply with its outcome."""
    sys.path.extend(site_folders)
    code = _compile(source)  # Before the prelude, whose recursion limit lets deep nesting overflow the stack.
    names = prepare(function_name, prelude, preload)
    wake_up = _sigchld_pipe()
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked_signals)
    gc.freeze()  # Otherwise each child would copy the pages that its garbage collector visits.
    _reply("ready")
    while os.read(CHANNEL, 1):
        if code is None:
            _reply("crashed")
            continue
        pid = os.fork()
        if pid == 0:
            _apply_limits_or_report(limits)
            run(code, names, function_name)
            return  # Through Python's own exit, which joins threads and flushes files.
        outcome = _wait_for_test(pid, wake_up, limits["seconds"])
        _kill_and_reap(pid)
        _reply(outcome)
    os._exit(0)


def _compile(source: str) -> "CodeType | None":
    try:
        return compile(source.removeprefix("\ufeff"), FILE_NAME, "exec")
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):  # The last two: too deeply nested.
        return None


def _sigchld_pipe() -> int:
    """Return a descriptor that becomes readable when a child exits."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return reader


def _apply_limits_or_report(limits: "dict[str, Any]") -> None:
    try:
        apply_limits(**limits)
    except Exception as error:
        _reply(f"fault: cannot apply the test's limits: {error!r}")
        os._exit(1)


def _wait_for_test(pid: int, wake_up: int, seconds: float) -> str:
    """Wait for the child, and return its outcome. Time it out if it sleeps for too long.

    The kernel limits CPU time. Sleep is limited in place of wall time, which would grow on a busy machine.
    """
    idle = 0.0
    last_check = time.monotonic()
    while idle < seconds + IDLE_GRACE_SECONDS:
        readable, _, _ = select.select([wake_up, CHANNEL], [], [], TICK_SECONDS)
        if CHANNEL in readable:  # The grader closed the socket.
            _kill_and_reap(pid)
            os._exit(0)
        if readable:
            os.read(wake_up, 4096)
        changed, status, usage = os.wait4(pid, os.WNOHANG | os.WUNTRACED)
        if changed:
            return "timed out" if usage.ru_utime + usage.ru_stime > seconds else _outcome(status)
        if time.monotonic() >= last_check + TICK_SECONDS:
            if _is_asleep(pid):
                idle += TICK_SECONDS
            last_check = time.monotonic()
    return "timed out"


def _outcome(status: int) -> str:
    if os.WIFEXITED(status):
        return "crashed" if os.WEXITSTATUS(status) else "finished"
    number = os.WSTOPSIG(status) if os.WIFSTOPPED(status) else os.WTERMSIG(status)
    if number in _TIME_OUT_SIGNALS:
        return "timed out"
    return "crashed" if number in _CRASH_SIGNALS else f"signal {number}"


def _is_asleep(pid: int) -> bool:
    """Return whether none of the process's threads is running, or waiting for a core or a disk."""
    try:
        for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
            with open(f"/proc/{pid}/task/{thread}/stat", "rb") as stat:  # noqa: PTH123
                _, _, after_name = stat.read().rpartition(b")")  # As in `42 (python) R 1 ...`
            state = after_name.split()[0]
            if state in (b"R", b"D"):
                return False
    except (OSError, IndexError):
        pass  # A thread has just ended, or there is no /proc and all time counts.
    return True


def _kill_and_reap(pid: int) -> None:
    everything_in_the_sandbox = -1
    its_group = -pid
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
