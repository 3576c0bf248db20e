"""The grader's handle on one program's supervisor.

The supervisor's stdin and stdout are two nameless files, refilled for each test. Its stderr is a socket: one byte
starts a test, and one line tells how it ended. Any other line there, such as bubblewrap's complaint, explains a fault.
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
from samrpo.rewards.workers import deaf_to_warnings

MIN_OUTPUT_BYTES = 8 << 20
STALL_SECONDS = 120.0
STALL_FACTOR = 30
EXIT_SECONDS = 5.0

# The supervisor's modules arrive compiled, so the sandbox needs neither this package's files nor time to compile them.
_MODULES = ("samrpo.rewards.code.child", "samrpo.rewards.code.supervisor")
_BOOTSTRAP = """
import marshal, sys
modules, job = marshal.loads(open(0, "rb", closefd=False).read())
for name, code in modules.items():
    module = sys.modules[name] = type(sys)(name)
    exec(code, vars(module))
module.serve(**job)
"""


class Limits(NamedTuple):
    seconds: float
    memory_mb: int


@dataclass(frozen=True)
class Job:
    program: str
    function_name: str | None = None
    prelude: str = ""
    preload: Sequence[str] = ()
    output_bytes: int = MIN_OUTPUT_BYTES


class Ending(StrEnum):
    FINISHED = "finished"
    CRASHED = "crashed"
    TIMED_OUT = "timed out"


class Signalled(ChildProcessError):
    """A test got a signal that neither a crash nor a limit sends."""


class Supervisor:
    """Raises OSError for whatever is not the program's doing."""

    def __init__(self, channel: socket.socket, replies: IO[bytes], stdin: IO[bytes], stdout: IO[bytes]) -> None:
        self._channel, self._replies, self._stdin, self._stdout = channel, replies, stdin, stdout

    def run(self, stdin: bytes) -> tuple[Ending, bytes]:
        """How the program ended on this input, and its output if it finished."""
        _refill(self._stdin, stdin)
        _refill(self._stdout, b"")
        self._channel.sendall(b"!")
        ending = Ending(self.await_reply(*Ending))
        self._stdout.seek(0)
        return ending, self._stdout.read() if ending is Ending.FINISHED else b""

    def await_reply(self, *expected: str) -> str:
        complaint = "the supervisor ended"
        for line in self._replies:
            reply = line.decode(errors="replace").strip()
            if reply in expected:
                return reply
            if reply.startswith("signal "):
                raise Signalled(f"the test received {reply}")
            if reply.startswith("fault: "):
                raise ChildProcessError(reply.removeprefix("fault: "))
            complaint = reply or complaint
        raise ChildProcessError(complaint)


@contextmanager
def supervised(job: Job, limits: Limits, sandbox: Sandbox | None) -> Iterator[Supervisor]:
    """Enter and leave in one thread: the sandbox dies with the thread that started it."""
    with ExitStack() as stack:
        stdin, stdout = stack.enter_context(_nameless_file()), stack.enter_context(_nameless_file())
        _refill(stdin, marshal.dumps((_compiled_modules(), _settings(job, limits, sandbox))))
        folder = "/" if sandbox else stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        seccomp = None
        if sandbox and sandbox.filters_sockets:
            _refill(file := stack.enter_context(_nameless_file()), socket_filter())
            seccomp = file.fileno()
        channel, their_channel = map(stack.enter_context, socket.socketpair())
        channel.settimeout(STALL_SECONDS + STALL_FACTOR * limits.seconds)
        with their_channel, deaf_to_warnings():
            process = subprocess.Popen(
                [*(sandbox.command(seccomp) if sandbox else ()), *interpreter.COMMAND, "-c", _BOOTSTRAP],
                stdin=stdin,
                stdout=stdout,
                stderr=their_channel.fileno(),
                pass_fds=[] if seccomp is None else [seccomp],
                cwd=folder,
                env=interpreter.environment(),
                start_new_session=True,
            )
        stack.callback(_stop, process, channel)
        supervisor = Supervisor(channel, stack.enter_context(channel.makefile("rb")), stdin, stdout)
        supervisor.await_reply("ready")
        yield supervisor


def _settings(job: Job, limits: Limits, sandbox: Sandbox | None) -> dict[str, object]:
    return {
        "source": job.program,
        "function_name": job.function_name,
        "prelude": job.prelude,
        "preload": job.preload,
        "packages": str(interpreter.numpy_folder().parent),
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
    with suppress(OSError):  # Asking first lets each process reap its own children.
        channel.settimeout(EXIT_SECONDS)
        channel.shutdown(socket.SHUT_WR)
        while channel.recv(4096):
            pass
    process.kill()
    process.wait()


@contextmanager
def _nameless_file() -> Iterator[IO[bytes]]:
    """A file and not a pipe, since fast readers ask for the size of stdin. Some builds of Python lack memfd_create."""
    in_memory = hasattr(os, "memfd_create")
    with os.fdopen(os.memfd_create("test"), "r+b", 0) if in_memory else tempfile.TemporaryFile(buffering=0) as file:
        os.fchmod(file.fileno(), 0o666)  # A test that runs as another user may open /dev/stdin.
        yield file


def _refill(file: IO[bytes], content: bytes) -> None:
    file.seek(0)
    file.truncate()
    if file.write(content) < len(content):
        raise OSError("no room for a test's input")
    file.seek(0)
