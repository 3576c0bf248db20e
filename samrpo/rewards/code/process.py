"""Start one program's supervisor process, and send it tests. This is the grader's side of `supervisor.py`.

The supervisor's stdin and stdout are anonymous files, overwritten for each test. Its stderr is a socket: the grader
sends one byte to start a test, and reads one line with the outcome. Any other line, such as an error from bubblewrap,
is reported as the cause of a fault.
"""

import importlib.util
import marshal
import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from importlib.abc import InspectLoader
from types import CodeType
from typing import IO, NamedTuple

from samrpo.rewards.code import interpreter
from samrpo.rewards.code.sandbox import Sandbox, socket_filter
from samrpo.rewards.workers import STOP_SIGNALS, block_stop_signals

MIN_OUTPUT_BYTES = 8 << 20
STALL_SECONDS = 120.0
STALL_FACTOR = 30
"""A supervisor has stalled if it is silent for `STALL_SECONDS`, plus this many times a test's time limit."""
EXIT_SECONDS = 5.0

# These are sent as bytecode on stdin, so the sandbox needs neither this package's files nor time to compile them.
_MODULES = ("samrpo.rewards.code.child", "samrpo.rewards.code.supervisor")
_BOOTSTRAP = """
import marshal, sys
modules, job = marshal.loads(open(0, "rb", closefd=False).read())
for name, code in modules.items():
    module = sys.modules[name] = type(sys)(name)
    exec(code, vars(module))
module.serve(**job)
"""
"""What the new process runs. It loads `_MODULES` in order, and calls `serve` of the last."""


class Limits(NamedTuple):
    seconds: float
    memory_mb: int


@dataclass(frozen=True)
class Job:
    """A program, and what the supervisor needs to run it."""

    program: str
    function_name: str | None = None
    prelude: str = ""
    preload: Sequence[str] = ()
    packages: tuple[str, ...] = interpreter.GRADING_PACKAGES
    output_bytes: int = MIN_OUTPUT_BYTES


class Outcome(StrEnum):
    FINISHED = "finished"
    CRASHED = "crashed"
    TIMED_OUT = "timed out"


class UnexpectedSignal(ChildProcessError):
    """A test got a signal that neither a crash nor a limit sends."""


class Supervisor:
    """The grader's handle on a supervisor process. Raises OSError for any failure that the program did not cause."""

    def __init__(self, channel: socket.socket, replies: IO[bytes], stdin: IO[bytes], stdout: IO[bytes]) -> None:
        self._channel = channel
        self._replies = replies
        self._stdin = stdin
        self._stdout = stdout

    def run(self, stdin: bytes) -> tuple[Outcome, bytes]:
        """Run the program on this input. Return the outcome, and the output if it finished."""
        _overwrite(self._stdin, stdin)
        _overwrite(self._stdout, b"")
        self._channel.sendall(b"!")
        outcome = Outcome(self.wait_for(*Outcome))
        if outcome is not Outcome.FINISHED:
            return outcome, b""
        return outcome, self.printed()

    def printed(self) -> bytes:
        """Return the last test's output, however it ended."""
        self._stdout.seek(0)
        return self._stdout.read()

    def wait_for(self, *expected: str) -> str:
        """Read lines until one is expected, and return it."""
        last_message = "the supervisor ended"
        for line in self._replies:
            reply = line.decode(errors="replace").strip()
            if reply in expected:
                return reply
            if reply.startswith("signal "):
                raise UnexpectedSignal(f"the test received {reply}")
            if reply.startswith("fault: "):
                raise ChildProcessError(reply.removeprefix("fault: "))
            last_message = reply or last_message
        raise ChildProcessError(last_message)


@contextmanager
def start_supervisor(job: Job, limits: Limits, sandbox: Sandbox | None) -> Iterator[Supervisor]:
    """Start a supervisor, and stop it on exit. Enter and exit in one thread: the sandbox dies with its thread."""
    with ExitStack() as stack:
        stdin = stack.enter_context(_anonymous_file())
        stdout = stack.enter_context(_anonymous_file())
        _overwrite(stdin, marshal.dumps((_compiled_modules(), _serve_arguments(job, limits, sandbox))))

        seccomp = None
        if sandbox and sandbox.filters_sockets:
            filter_file = stack.enter_context(_anonymous_file())
            _overwrite(filter_file, socket_filter())
            seccomp = filter_file.fileno()

        command = [*interpreter.COMMAND, "-c", _BOOTSTRAP]
        if sandbox:
            command = [*sandbox.command(seccomp, job.packages), *command]
            folder = "/"
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))

        channel, child_channel = socket.socketpair()
        stack.enter_context(channel)
        channel.settimeout(STALL_SECONDS + STALL_FACTOR * limits.seconds)
        with child_channel, block_stop_signals():
            process = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=stdout,
                stderr=child_channel.fileno(),
                pass_fds=[] if seccomp is None else [seccomp],
                cwd=folder,
                env=interpreter.environment(),
                start_new_session=True,
            )
        stack.callback(_stop, process, channel)

        replies = stack.enter_context(channel.makefile("rb"))
        supervisor = Supervisor(channel, replies, stdin, stdout)
        supervisor.wait_for("ready")
        yield supervisor


def _serve_arguments(job: Job, limits: Limits, sandbox: Sandbox | None) -> dict[str, object]:
    return {
        "source": job.program,
        "function_name": job.function_name,
        "prelude": job.prelude,
        "preload": job.preload,
        "site_folders": [str(folder) for folder in interpreter.site_folders(job.packages)],
        "blocked_signals": [int(number) for number in STOP_SIGNALS],
        "limits": {
            "seconds": float(limits.seconds),
            "memory_bytes": limits.memory_mb << 20,
            "output_bytes": job.output_bytes,
            "processes": sandbox.max_processes() if sandbox else None,
            "user": sandbox.user() if sandbox else None,
        },
    }


@cache
def _compiled_modules() -> dict[str, CodeType | None]:
    compiled = {}
    for name in _MODULES:
        spec = importlib.util.find_spec(name)
        assert spec and isinstance(spec.loader, InspectLoader)
        compiled[name] = spec.loader.get_code(name)
    return compiled


def _stop(process: subprocess.Popen[bytes], channel: socket.socket) -> None:
    with suppress(OSError):  # Ask it to exit before killing it, so that each process reaps its children.
        channel.settimeout(EXIT_SECONDS)
        channel.shutdown(socket.SHUT_WR)
        while channel.recv(4096):
            pass
    process.kill()
    process.wait()


@contextmanager
def _anonymous_file() -> Iterator[IO[bytes]]:
    """Open a file with no name, in memory if this build of Python has memfd_create.

    A pipe would not do, since programs that read their input quickly ask for the size of stdin.
    """
    in_memory = hasattr(os, "memfd_create")
    with os.fdopen(os.memfd_create("test"), "r+b", 0) if in_memory else tempfile.TemporaryFile(buffering=0) as file:
        os.fchmod(file.fileno(), 0o666)  # A test that runs as another user may open /dev/stdin.
        yield file


def _overwrite(file: IO[bytes], content: bytes) -> None:
    file.seek(0)
    file.truncate()
    if file.write(content) < len(content):
        raise OSError("no room for a test's input")
    file.seek(0)
