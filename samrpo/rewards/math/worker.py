"""The worker process that runs sympy. It reads one JSON request a line, and writes one JSON reply a line."""

import fcntl
import json
import logging
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

MAX_MEMORY_BYTES = 2 << 30


def serve(channel: int, liveness: int, cpu_seconds: float) -> None:
    _exit_with_parent(liveness)
    with suppress(ValueError):  # A lower limit is in force, or the system has none to set.
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    functions = _load_functions()
    with suppress(ConnectionError), socket.socket(fileno=channel) as parent:
        parent.setblocking(True)
        for line in parent.makefile():
            name, *arguments = json.loads(line)
            # The kernel kills the process when this CPU timer expires, even inside one long multiplication.
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            try:
                reply = {"result": functions[name](*arguments)}
            except (MemoryError, OverflowError):
                reply = {"over_limit": True}
            except Exception as error:
                reply = {"fault": f"{type(error).__name__}: {error}"}
            signal.setitimer(signal.ITIMER_PROF, 0)
            parent.sendall(json.dumps(reply).encode() + b"\n")


def _exit_with_parent(liveness: int) -> None:
    """Have SIGIO kill this process when the socket's other end closes. Only the parent holds that end."""
    fatal = {signal.SIGIO, signal.SIGPROF}  # SIGPROF comes from the CPU timer in `serve`.
    for number in fatal:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, fatal)
    fcntl.fcntl(liveness, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(liveness, fcntl.F_SETFL, os.O_ASYNC)


def _load_functions() -> dict[str, Callable[..., object]]:
    from samrpo.rewards.math.equivalence import equivalent, unparsable_part

    logging.getLogger("math_verify").setLevel(logging.ERROR)  # It warns that its own time-out is off.
    # Warm up: the parser builds its tables on first use, which should not count against an answer's time limit.
    if not equivalent(r"\frac{\sqrt{2}}{2} \sin(2x)", r"2^{1/2} \sin x \cos x"):
        # A broken parser looks like bad syntax, and would have every formula scored as wrong.
        sys.exit("The installed math-verify cannot parse a known formula. Reinstall samrpo's dependencies.")
    return {"equivalent": equivalent, "unparsable_part": unparsable_part}


if __name__ == "__main__":
    serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
