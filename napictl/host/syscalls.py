"""System calls that Python 3.11 lacks."""

import ctypes
import errno
import os
import socket
import struct

_CLONE_NEWNET = 0x40000000
_FSOPEN, _FSCONFIG, _FSMOUNT, _PIDFD_GETFD = 430, 431, 432, 438
_CLOEXEC, _FSCONFIG_CREATE = 1, 6
_MACHINE = os.uname().machine
_BPF = {"x86_64": 321, "ppc64le": 361, "s390x": 351}
_BPF |= dict.fromkeys(("aarch64", "loongarch64", "riscv64"), 280)

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _syscall(number: int, *arguments: object) -> int:
    # Calls from 424 on share their numbers on every architecture, but for MIPS's ABI offset.
    if _MACHINE.startswith("mips"):
        number += 5000 if ctypes.sizeof(ctypes.c_long) == 8 else 4000
    words = [ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments)]
    return _checked(_libc.syscall(*words))


def enter_network_namespace(fd: int) -> None:
    _checked(_libc.setns(fd, _CLONE_NEWNET))


def mount_detached_sysfs() -> int:
    """A sysfs of this thread's network namespace that only the returned descriptor reaches."""
    context = _syscall(_FSOPEN, b"sysfs", _CLOEXEC)
    try:
        _syscall(_FSCONFIG, context, _FSCONFIG_CREATE, None, None, 0)
        return _syscall(_FSMOUNT, context, _CLOEXEC, 0)
    finally:
        os.close(context)


def pidfd_getfd(pidfd: int, fd: int) -> int:
    return _syscall(_PIDFD_GETFD, pidfd, fd, 0)


def bpf(command: int, attr: "ctypes.Array[ctypes.c_char]") -> int:
    if _MACHINE not in _BPF or ctypes.sizeof(ctypes.c_long) != 8:
        raise OSError(errno.ENOSYS, f"napictl can't call bpf() on this {_MACHINE} system")
    return _syscall(_BPF[_MACHINE], command, attr, len(attr))


def bind_to_every_device(sock: socket.socket, ethertype: int) -> None:
    """Python binds a packet socket only to a named device."""
    address = struct.pack("HH16x", socket.AF_PACKET, socket.htons(ethertype))
    _checked(_libc.bind(sock.fileno(), address, len(address)))
