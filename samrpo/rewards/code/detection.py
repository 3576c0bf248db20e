"""Find sandbox settings that work on this machine, by running a small program with each."""

import itertools
import logging
import os
import shutil
import sys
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
            "Grading code needs the bubblewrap sandbox, which runs on Linux and is not installed.\n"
            f"Run `apt-get install bubblewrap` or `conda install -c conda-forge bubblewrap`, {_OPT_OUT}."
        )
    return _working_sandbox(bwrap)


@cache
def _working_sandbox(bwrap: str) -> Sandbox:
    """Try each combination of settings, strictest first, and warn of any protection that is missing."""
    is_root, limits = os.geteuid() == 0, _low_namespace_limits()
    filters = [False]
    if os.uname().machine in MACHINES:
        # A limit that was set outside a container does not show inside it, so the filter is always tried.
        filters = [True] if limits.pop("net", None) else [False, True]
    users = (True, False) if is_root else (False,)
    for filters_sockets, switches_user, has_scratch in itertools.product(filters, users, (True, False)):
        sandbox = Sandbox(bwrap, switches_user, has_scratch, filters_sockets)
        if failure := _probe(sandbox):
            continue
        if filters_sockets:
            logger.warning(
                "This machine allows too few network namespaces (see user.max_net_namespaces), "
                "so a seccomp filter keeps graded programs off the network."
            )
        if switches_user:
            limits.pop("user", None)
        elif is_root or not sandbox.max_processes():
            logger.warning("The code sandbox works here, but may not limit the number of a program's processes.")
        if limits:
            logger.warning("With %s, programs may find no sandbox and go unscored.", ", ".join(limits.values()))
        return sandbox
    if limits:
        failure = f"{os.uname().nodename} has {', '.join(limits.values())}; {failure}"
    if "_namespaces" in str(failure):
        remedy = f"Ask for that limit to be raised to {_MIN_NAMESPACES} or more, with sysctl"
    else:
        remedy = "Allow user namespaces (in Docker, --privileged; see docs/grading.md)"
    raise UserError(f"The bubblewrap sandbox for grading code does not work here ({failure}).\n{remedy}, {_OPT_OUT}.")


def _low_namespace_limits() -> dict[str, str]:
    """Return each limit that is too low for the sandbox, as sysctl writes it, by the kind of namespace."""
    files = {kind: Path(f"/proc/sys/user/max_{kind}_namespaces") for kind in _NAMESPACES}
    limits = {kind: int(file.read_text()) for kind, file in files.items() if os.access(file, os.R_OK)}
    return {kind: f"user.{files[kind].name}={limit}" for kind, limit in limits.items() if limit < _MIN_NAMESPACES}


def _probe(sandbox: Sandbox) -> str | None:
    """Run a small program in the sandbox. Return why it failed, or None if it worked."""
    try:
        with start_supervisor(_PROBE, _PROBE_LIMITS, sandbox) as supervisor:
            result = supervisor.run(b"")
    except OSError as error:
        return str(error)
    return None if result == (Outcome.FINISHED, b"2.0\n") else "a program in it cannot start a thread or import numpy"
