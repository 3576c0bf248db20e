"""Find sandbox settings that work on this machine, by running a small program with each."""

import itertools
import logging
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from samrpo.errors import UserError
from samrpo.rewards.code.process import Job, Limits, Outcome, start_supervisor
from samrpo.rewards.code.sandbox import MACHINES, Sandbox

logger = logging.getLogger(__name__)

_OPT_OUT = "or let programs run with your files and network: sandbox.enabled=false (--no-sandbox for samrpo score)"
_PROBE = Job("import numpy, threading; threading.Thread(target=print, args=[numpy.sqrt(4)]).start()")
_PROBE_LIMITS = Limits(seconds=30, memory_mb=2048)
_NAMESPACES = ("user", "mnt", "pid", "ipc", "uts", "cgroup", "net")
_MIN_NAMESPACES = 1024  # Each program takes one of every kind, and the kernel frees them some time after it ends.


def find_sandbox() -> Sandbox:
    """Return a working sandbox. Raise UserError, with the fix, if there is none."""
    # A conda environment holds its own bubblewrap, whether or not it was activated.
    bwrap = shutil.which("bwrap") or shutil.which("bwrap", path=Path(sys.base_prefix, "bin"))
    if not bwrap:
        raise UserError(
            "Running a model's code needs the bubblewrap sandbox, which runs on Linux and is not installed.\n"
            f"Run `apt-get install bubblewrap` or `conda install -c conda-forge bubblewrap`, {_OPT_OUT}."
        )
    return _working_sandbox(bwrap)


def warn_of_no_sandbox() -> None:
    logger.warning("The sandbox is off: programs that the model writes run with your own rights.")


@cache
def _working_sandbox(bwrap: str) -> Sandbox:
    """Return the strictest sandbox that runs a program, and warn of any protection that it lacks."""
    low_limits = _low_namespace_limits()
    needs_filter = _can_filter_sockets() and "net" in low_limits
    if needs_filter:
        del low_limits["net"]  # The filter takes that namespace's place.

    failure = None
    for sandbox in _candidates(bwrap, needs_filter):
        failure = _probe(sandbox)
        if not failure:
            _warn_of_weaknesses(sandbox, low_limits)
            return sandbox
    raise UserError(_why_none_works(str(failure), low_limits))


def _candidates(bwrap: str, needs_filter: bool) -> Iterator[Sandbox]:
    """Yield each combination of settings that may work here, strictest first."""
    if needs_filter:
        filters = [True]
    elif _can_filter_sockets():
        filters = [False, True]  # A limit that was set outside a container does not show inside it.
    else:
        filters = [False]
    users = [True, False] if _is_root() else [False]
    for filters_sockets, switches_user, has_scratch in itertools.product(filters, users, [True, False]):
        yield Sandbox(bwrap, switches_user, has_scratch, filters_sockets)


def _warn_of_weaknesses(sandbox: Sandbox, low_limits: Mapping[str, str]) -> None:
    if sandbox.filters_sockets:
        logger.warning(
            "This machine allows too few network namespaces (see user.max_net_namespaces), "
            "so a seccomp filter keeps graded programs off the network."
        )
    if not sandbox.switches_user and (_is_root() or not sandbox.max_processes()):
        logger.warning("The code sandbox works here, but may not limit the number of a program's processes.")

    relevant = dict(low_limits)
    if sandbox.switches_user:  # It then takes no user namespace.
        relevant.pop("user", None)
    if relevant:
        logger.warning("With %s, programs may find no sandbox and go unscored.", ", ".join(relevant.values()))


def _why_none_works(failure: str, low_limits: Mapping[str, str]) -> str:
    if low_limits:
        failure = f"{os.uname().nodename} has {', '.join(low_limits.values())}; {failure}"
    if "_namespaces" in failure:
        remedy = f"Ask for that limit to be raised to {_MIN_NAMESPACES} or more, with sysctl"
    else:
        remedy = "Allow user namespaces (in Docker, --privileged; see docs/grading.md)"
    return f"The bubblewrap sandbox for a model's code does not work here ({failure}).\n{remedy}, {_OPT_OUT}."


def _is_root() -> bool:
    return os.geteuid() == 0


def _can_filter_sockets() -> bool:
    return os.uname().machine in MACHINES


def _low_namespace_limits() -> dict[str, str]:
    """Return each limit that is too low for the sandbox, as sysctl writes it, by the kind of namespace."""
    low_limits = {}
    for kind in _NAMESPACES:
        file = Path(f"/proc/sys/user/max_{kind}_namespaces")
        if not os.access(file, os.R_OK):
            continue
        limit = int(file.read_text())
        if limit < _MIN_NAMESPACES:
            low_limits[kind] = f"user.{file.name}={limit}"
    return low_limits


def _probe(sandbox: Sandbox) -> str | None:
    """Run a small program in the sandbox. Return why it failed, or None if it worked."""
    try:
        with start_supervisor(_PROBE, _PROBE_LIMITS, sandbox) as supervisor:
            result = supervisor.run(b"")
    except OSError as error:
        return str(error)
    return None if result == (Outcome.FINISHED, b"2.0\n") else "a program in it cannot start a thread or import numpy"
