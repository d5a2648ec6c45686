"""System calls that Python 3.11 lacks."""

import ctypes
import errno
import os
import socket
import struct

_CLONE_NEWNET = 0x40000000
_FSOPEN, _FSCONFIG, _FSMOUNT, _PIDFD_OPEN, _PIDFD_GETFD = 430, 431, 432, 434, 438
_CLOEXEC, _FSCONFIG_CREATE = 1, 6
_MACHINE = os.uname().machine
_KCMP_FILE = 0
# The older calls' numbers differ between architectures; these are of 64-bit ones.
_GENERIC = ("aarch64", "loongarch64", "riscv64")
_BPF = {"x86_64": 321, "ppc64le": 361, "s390x": 351} | dict.fromkeys(_GENERIC, 280)
_KCMP = {"x86_64": 312, "ppc64le": 354, "s390x": 343} | dict.fromkeys(_GENERIC, 272)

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
    """Move this thread into the network namespace that a descriptor stands for."""
    _checked(_libc.setns(fd, _CLONE_NEWNET))


def mount_detached_sysfs() -> int:
    """Mount the sysfs of this thread's namespace where only the returned descriptor reaches it."""
    context = _syscall(_FSOPEN, b"sysfs", _CLOEXEC)
    try:
        _syscall(_FSCONFIG, context, _FSCONFIG_CREATE, None, None, 0)
        return _syscall(_FSMOUNT, context, _CLOEXEC, 0)
    finally:
        os.close(context)


def pidfd_open(pid: int) -> int:
    """Return a process's pidfd. A Python built with old kernel headers has no os.pidfd_open."""
    return _syscall(_PIDFD_OPEN, pid, 0)


def pidfd_getfd(pidfd: int, fd: int) -> int:
    """Return our own copy of another process's descriptor."""
    return _syscall(_PIDFD_GETFD, pidfd, fd, 0)


def _number(name: str, numbers: dict[str, int]) -> int:
    """Return a system call's number on this architecture."""
    if _MACHINE not in numbers or ctypes.sizeof(ctypes.c_long) != 8:
        raise OSError(errno.ENOSYS, f"napictl can't call {name}() on this {_MACHINE} system")
    return numbers[_MACHINE]


def bpf(command: int, attr: "ctypes.Array[ctypes.c_char]") -> int:
    """Call bpf(2), and return its result."""
    return _syscall(_number("bpf", _BPF), command, attr, len(attr))


def kcmp_files(pid: int, fd: int, other_pid: int, other_fd: int) -> int:
    """Compare two descriptors' files: 0 if they are one, 1 for less, 2 for more, 3 if unordered."""
    return _syscall(_number("kcmp", _KCMP), pid, other_pid, _KCMP_FILE, fd, other_fd)


def bind_to_every_device(sock: socket.socket, ethertype: int) -> None:
    """Bind a packet socket to an EtherType on all devices. Python's bind() needs a named one."""
    address = struct.pack("HH16x", socket.AF_PACKET, socket.htons(ethertype))
    _checked(_libc.bind(sock.fileno(), address, len(address)))
