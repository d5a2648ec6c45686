"""The busy-poll parameters of another process's epoll instances."""

import errno
import fcntl
import os
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cmp_to_key
from itertools import groupby

from napictl.core.errors import NoAccess, NoSupport
from napictl.core.model import Descriptor
from napictl.host.base import Entry
from napictl.host.processes import ProcessHandle
from napictl.host.syscalls import kcmp_files

_PARAMS = struct.Struct("IHBx")
_FIELDS = ("busy-poll-usecs", "busy-poll-budget", "prefer-busy-poll")

_SET, _GET = 0x40088A01, 0x80088A02
if os.uname().machine.startswith(("alpha", "mips", "parisc", "ppc", "sparc")):
    _SET, _GET = 0x80088A01, 0x40088A02  # their direction bits are the other way round


def read_processes(pids: Sequence[int]) -> list[Entry]:
    """List those of these processes that run, each with `pid`, `started`, `name` and `epolls`.

    Each of the `epolls` has its `fd`, its parameters, and a `file` number that all descriptors of
    one instance share.
    """
    entries, epolls = [], {}
    for pid in pids:
        with ProcessHandle.open(pid) as handle:
            if handle is None:
                continue
            entries.append(entry := {**handle.process._asdict(), "epolls": []})
            for fd in handle.epolls():
                with handle.borrowed(fd) as copy:
                    if copy is not None:
                        entry["epolls"].append(epoll := {"fd": fd, **_read_parameters(copy)})
                        epolls[Descriptor(handle.process.started, pid, fd)] = epoll
    files = groupby(sorted(epolls, key=_by_file), _by_file)
    for number, descriptors in enumerate(sorted(sorted(group) for _, group in files)):
        for descriptor in descriptors:
            epolls[descriptor]["file"] = number
    return entries


@cmp_to_key
def _by_file(a: Descriptor, b: Descriptor) -> int:
    """Order descriptors so that those of one open file are equal. Without kcmp(), none are."""
    with suppress(OSError, KeyError):
        return {0: 0, 1: -1, 2: 1}[kcmp_files(a.pid, a.fd, b.pid, b.fd)]
    return -1 if a < b else 1


def set_parameters(pid: int, started: int, fd: int, numbers: Mapping[str, int]) -> None:
    """Set the named parameters of an epoll instance. Does nothing if it has gone."""
    with ProcessHandle.open(pid, started) as handle:
        if handle is not None:
            with handle.borrowed(fd) as copy:
                if copy is not None:
                    merged = {**_read_parameters(copy), **numbers}
                    fcntl.ioctl(copy, _SET, _PARAMS.pack(*(merged[name] for name in _FIELDS)))


def _read_parameters(fd: int) -> dict[str, int]:
    try:
        numbers = _PARAMS.unpack(fcntl.ioctl(fd, _GET, bytes(_PARAMS.size)))
    except OSError as error:
        if error.errno in (errno.ENOTTY, errno.EINVAL, errno.EOPNOTSUPP):
            raise NoSupport from None
        raise NoAccess(
            f"cannot read an epoll instance's parameters: {error.strerror}",
            "a security module may forbid the ioctl; see the audit log",
        ) from None
    return dict(zip(_FIELDS, numbers, strict=True))
