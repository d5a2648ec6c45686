"""The busy-poll parameters of another process's epoll instances."""

import errno
import fcntl
import os
import struct
from collections.abc import Mapping

from napictl.changes import Target
from napictl.errors import Failure
from napictl.host.processes import EPOLL, NoAccess, NoSupport, Process
from napictl.settings import BUDGET, PREFER, USECS, Value

__all__ = ["NoAccess", "NoSupport", "read_parameters", "set_parameters"]

_PARAMS = struct.Struct("IHBx")
_FIELDS = (USECS, BUDGET, PREFER)
_UNPRIVILEGED_BUDGET = 64

_SET, _GET = 0x40088A01, 0x80088A02
if os.uname().machine.startswith(("alpha", "mips", "parisc", "ppc", "sparc")):
    _SET, _GET = 0x80088A01, 0x40088A02  # their direction bits are the other way round


def read_parameters(process: Process) -> dict[int, dict[str, Value]]:
    """By descriptor."""
    found = {}
    for fd in process.descriptors(EPOLL):
        with process.borrowed_epoll(fd) as copy:
            if copy is not None:
                found[fd] = _get(copy)
    return found


def set_parameters(target: Target, values: Mapping[str, Value]) -> None:
    """The parameters that aren't named stay. An instance that has gone needs none."""
    assert target.pid and target.started is not None and target.fd is not None
    with Process.open(target.pid, target.started) as process:
        if process is None:
            return
        with process.borrowed_epoll(target.fd) as copy:
            if copy is not None:
                _set(copy, {**_get(copy), **values})


def _get(fd: int) -> dict[str, Value]:
    try:
        usecs, budget, prefer = _PARAMS.unpack(fcntl.ioctl(fd, _GET, bytes(_PARAMS.size)))
    except OSError as error:
        if error.errno in (errno.ENOTTY, errno.EINVAL, errno.EOPNOTSUPP):
            raise NoSupport from None
        raise NoAccess(
            f"cannot read an epoll instance's parameters: {error.strerror}",
            "a security module may forbid the ioctl; see the audit log",
        ) from None
    return {USECS.name: usecs, BUDGET.name: budget, PREFER.name: PREFER.choices[bool(prefer)]}


def _set(fd: int, values: Mapping[str, Value]) -> None:
    try:
        fcntl.ioctl(fd, _SET, _PARAMS.pack(*(s.to_kernel(values[s.name]) for s in _FIELDS)))
    except PermissionError:
        if int(values[BUDGET.name]) <= _UNPRIVILEGED_BUDGET:
            raise
        raise Failure(
            f"a {BUDGET.name} above {_UNPRIVILEGED_BUDGET} takes CAP_NET_ADMIN",
            "run napictl as root, or give a smaller budget",
        ) from None
