"""System calls that Python 3.11 lacks."""

import ctypes
import os
import platform

_CLONE_NEWNET = 0x40000000
_FSOPEN, _FSCONFIG, _FSMOUNT, _PIDFD_GETFD = 430, 431, 432, 438
_CLOEXEC, _FSCONFIG_CREATE = 1, 6

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _syscall(number: int, *arguments: int | bytes | None) -> int:
    # Calls from 424 on share their numbers on every architecture, but for MIPS's ABI offset.
    if platform.machine().startswith("mips"):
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
