"""A seccomp filter that keeps programs off the network, for machines that allow no network namespace."""

import errno
import os
import socket
import struct

# Linux's AUDIT_ARCH, and its numbers for socket, bind and socketpair.
MACHINES = {"x86_64": (0xC000003E, 41, 49, 53), "aarch64": (0xC00000B7, 198, 200, 199)}
_IO_URING_SETUP = 425  # A ring opens sockets without a system call.
_FIRST_X32_CALL = 0x40000000
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_CALL, _ARCH, _DOMAIN, _TYPE = 0, 4, 16, 24  # Offsets in seccomp_data.
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EACCES


def socket_filter() -> bytes:
    """Return a classic BPF program that refuses every socket but a connected pair, which multiprocessing needs.

    Unix sockets are refused too, and pairs of datagram sockets: both could reach the machine's abstract addresses.
    """
    arch, socket_call, bind_call, socketpair_call = MACHINES[os.uname().machine]
    # Each is an operation, its operand, and how many instructions to skip if a test is true, and if it is false.
    refuse, allow = (_RETURN, _REFUSE, 0, 0), (_RETURN, _ALLOW, 0, 0)
    program = [(_LOAD, _ARCH, 0, 0), (_IF_EQUAL, arch, 1, 0), refuse]
    program += [(_LOAD, _CALL, 0, 0), (_IF_AT_LEAST, _FIRST_X32_CALL, 0, 1), refuse]
    for call in (socket_call, bind_call, _IO_URING_SETUP):
        program += [(_IF_EQUAL, call, 0, 1), refuse]
    program += [(_IF_EQUAL, socketpair_call, 1, 0), allow]
    program += [(_LOAD, _DOMAIN, 0, 0), (_IF_EQUAL, socket.AF_UNIX, 1, 0), refuse]
    program += [(_LOAD, _TYPE, 0, 0), (_AND, 0xF, 0, 0), (_IF_EQUAL, socket.SOCK_STREAM, 1, 0), refuse, allow]
    return b"".join(struct.pack("HBBI", code, true, false, operand) for code, operand, true, false in program)
