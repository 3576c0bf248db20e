"""Build the bubblewrap command that limits what a program can see and do."""

import errno
import os
import re
import socket
import struct
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from samrpo.rewards.code import interpreter

MAX_PROCESSES = 64
SCRATCH_BYTES = 16 << 20

_SYSTEM_PATHS = (
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/bin", "/lib", "/lib64"),
    *("/etc/alternatives", "/etc/ld.so.cache"),
)
_UNUSED_UIDS = range(61184, 65520)  # Set aside by systemd for short-lived users, so no account has one.

# Linux's AUDIT_ARCH, and its numbers for socket, bind and socketpair.
MACHINES = {"x86_64": (0xC000003E, 41, 49, 53), "aarch64": (0xC00000B7, 198, 200, 199)}
_IO_URING_SETUP = 425  # io_uring can open sockets without the socket call.
_FIRST_X32_CALL = 0x40000000

# Classic BPF's operations.
_LOAD = 0x20
_AND = 0x54
_IF_EQUAL = 0x15
_IF_AT_LEAST = 0x35
_RETURN = 0x06
# Offsets in seccomp_data. The last two are a call's first two arguments.
_CALL = 0
_ARCH = 4
_DOMAIN = 16
_TYPE = 24
# What a seccomp filter returns.
_ALLOW = 0x7FFF0000
_REFUSE = 0x00050000 | errno.EACCES


@dataclass(frozen=True)
class Sandbox:
    """The bubblewrap settings that work on this machine."""

    bwrap: str
    switches_user: bool
    """Whether root runs tests as another user, since the process limit ignores root. Others get a user namespace."""
    has_scratch: bool
    """Whether /tmp and /dev/shm are writable. They are not before bubblewrap 0.7, which cannot limit their size."""
    filters_sockets: bool = False
    """Whether a seccomp filter blocks the network, for machines that allow no network namespace."""

    def command(self, filter_descriptor: int | None, packages: tuple[str, ...]) -> list[str]:
        # As process 1, the supervisor ignores the program's signals, and its exit kills every other process.
        isolation = "--unshare-pid --as-pid-1 --die-with-parent --unshare-ipc --unshare-cgroup-try"
        network = f"--seccomp {filter_descriptor}" if self.filters_sockets else "--unshare-net"
        identity = "--unshare-uts --hostname sandbox --cap-drop ALL"
        user = (
            "--cap-add CAP_SETUID --cap-add CAP_SETGID --cap-add CAP_KILL" if self.switches_user else "--unshare-user"
        )
        scratch = f"--perms 1777 --size {SCRATCH_BYTES} --tmpfs" if self.has_scratch else "--dir"
        folders = f"--proc /proc --dev /dev {scratch} /dev/shm {scratch} /tmp --chdir /tmp"
        read_only = "--remount-ro /proc --remount-ro /dev --remount-ro /"
        options = f"{isolation} {network} {identity} {user} {folders}"
        return [self.bwrap, *options.split(), *_read_only_files(packages), *read_only.split()]

    def user(self) -> int | None:
        """Return the user id for this thread's sandbox, or None if it does not switch user.

        The process limit is per user, so concurrent sandboxes must not share one.
        """
        if not self.switches_user:
            return None
        return _UNUSED_UIDS[threading.get_native_id() % len(_UNUSED_UIDS)]

    def max_processes(self) -> int | None:
        """Return the process limit, or None before Linux 5.14, where it would count processes outside too."""
        kernel = [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]]
        return MAX_PROCESSES if self.switches_user or kernel >= [5, 14] else None


def socket_filter() -> bytes:
    """Return a classic BPF program that refuses every socket but a connected pair, which multiprocessing needs.

    Unix sockets are refused too, and pairs of datagram sockets: both could reach the machine's abstract addresses.
    """
    arch, socket_call, bind_call, socketpair_call = MACHINES[os.uname().machine]
    # Each is an operation, its operand, and how many instructions to skip if a test is true, and if it is false.
    refuse = (_RETURN, _REFUSE, 0, 0)
    allow = (_RETURN, _ALLOW, 0, 0)

    # Refuse the calls of any other architecture, as their numbers differ.
    program = [(_LOAD, _ARCH, 0, 0), (_IF_EQUAL, arch, 1, 0), refuse]
    program += [(_LOAD, _CALL, 0, 0), (_IF_AT_LEAST, _FIRST_X32_CALL, 0, 1), refuse]

    for call in (socket_call, bind_call, _IO_URING_SETUP):
        program += [(_IF_EQUAL, call, 0, 1), refuse]
    program += [(_IF_EQUAL, socketpair_call, 1, 0), allow]

    # Only socketpair gets here. The low four bits of its type are the kind, and the rest are flags.
    program += [(_LOAD, _DOMAIN, 0, 0), (_IF_EQUAL, socket.AF_UNIX, 1, 0), refuse]
    program += [(_LOAD, _TYPE, 0, 0), (_AND, 0xF, 0, 0), (_IF_EQUAL, socket.SOCK_STREAM, 1, 0), refuse, allow]
    return b"".join(struct.pack("HBBI", code, true, false, operand) for code, operand, true, false in program)


@cache
def _read_only_files(packages: tuple[str, ...]) -> list[str]:
    """Return the arguments that show a program the system's libraries, Python and these packages."""
    system = [path for path in map(Path, _SYSTEM_PATHS) if path.exists()]
    python = [*interpreter.library_folders(), interpreter.EXECUTABLE]
    arguments = []
    for path in system:
        if path.is_symlink():
            arguments += ["--symlink", str(path.readlink()), str(path)]
        else:
            arguments += _bind(path)
    for path in python:
        if not any(path.is_relative_to(folder) for folder in system):
            arguments += _bind(path)

    # An empty folder hides the packages beside them, so that scores do not depend on what else is installed.
    sites = interpreter.site_folders(packages)
    for site in sites:
        arguments += [*_parents(site), "--tmpfs", str(site)]
    for folder in map(interpreter.package_folder, packages):
        for path in (folder, folder.with_suffix(".libs")):
            if path.exists():
                arguments += _bind(path)
    for site in sites:
        arguments += ["--remount-ro", str(site)]
    return arguments


def _bind(path: Path) -> list[str]:
    return [*_parents(path), "--ro-bind", str(path), str(path)]


def _parents(path: Path) -> list[str]:
    """Return the arguments that create the path's parent. If bubblewrap made it unasked, only its owner could enter."""
    return ["--dir", str(path.parent)]
