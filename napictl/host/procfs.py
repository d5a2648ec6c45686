"""One parser for each of the files in /proc that describe a process or a thread.

A thread's files are read as /proc/TID, which works although /proc doesn't list it.
"""

import os
import re
import socket
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, Protocol

from napictl.core.cpuset import CpuSet, read_list
from napictl.core.units import TICK_NS

CAP_NET_RAW, CAP_SYS_PTRACE, CAP_SYS_ADMIN = 13, 19, 21


class Reader(Protocol):
    """What these parsers need of a host."""

    def read(self, path: str) -> str | None: ...


class Lister(Protocol):
    """What the listings need of a host."""

    def listdir(self, path: str) -> list[str]: ...

    def readlink(self, path: str) -> str | None: ...


class Stat(NamedTuple):
    """The fields of /proc/PID/stat that napictl uses."""

    name: str
    state: str
    user_ns: int
    system_ns: int
    started: int  # in clock ticks since boot
    cpu: int  # where it last ran
    priority: int  # for a real-time policy
    policy: int

    @property
    def has_exited(self) -> bool:
        return self.state in "ZX"


class Cgroup(NamedTuple):
    """One line of /proc/PID/cgroup."""

    controllers: tuple[str, ...]  # none in the unified hierarchy
    path: str


def pids(host: Lister) -> list[int]:
    """List every process that /proc shows."""
    return sorted(int(entry) for entry in host.listdir("/proc") if entry.isdigit())


def descriptors(host: Lister, pid: int) -> Iterator[tuple[int, str | None]]:
    """Yield each of a process's descriptors, with what it leads to. Each takes a system call."""
    for fd in host.listdir(f"/proc/{pid}/fd"):
        yield int(fd), host.readlink(f"/proc/{pid}/fd/{fd}")


def stat(host: Reader, pid: int, thread: int | None = None) -> Stat | None:
    """Read a process's stat file, or with `thread` that thread's own. None if it has gone."""
    folder = f"/proc/{pid}" if thread is None else f"/proc/{pid}/task/{thread}"
    head, _, tail = (host.read(f"{folder}/stat") or "").rpartition(") ")  # a name may hold anything
    fields = tail.split()
    try:
        user, system, *rest = (int(fields[index]) for index in (11, 12, 19, 36, 37, 38))
    except (IndexError, ValueError):
        return None
    return Stat(head.partition("(")[2], fields[0], user * TICK_NS, system * TICK_NS, *rest)


def status(host: Reader, pid: int | str, key: str) -> str | None:
    """Read one line of a process's or a thread's status file."""
    found = re.search(rf"^{key}:\s*(.*)", host.read(f"/proc/{pid}/status") or "", re.M)
    return found[1] if found else None


def allowed_cpus(host: Reader, thread: int) -> CpuSet | None:
    """Read the CPUs on which a thread may run."""
    return read_list(status(host, thread, "Cpus_allowed_list"))


def name(host: Reader, thread: int) -> str | None:
    """Read the name of a process or a thread."""
    text = host.read(f"/proc/{thread}/comm")
    return text and text.removesuffix("\n")


def arguments(host: Reader, pid: int) -> list[str]:
    """Read a process's command line. That of a kernel thread or a zombie is empty."""
    text = host.read(f"/proc/{pid}/cmdline")
    return text.removesuffix("\0").split("\0") if text else []


def cgroups(host: Reader, pid: int) -> list[Cgroup]:
    """Read a process's place in each cgroup hierarchy."""
    lines = re.findall(r"^\d+:([^:\n]*):(.*)", host.read(f"/proc/{pid}/cgroup") or "", re.M)
    return [Cgroup(tuple(filter(None, names.split(","))), path) for names, path in lines]


def has_capabilities(host: Reader, *numbers: int) -> bool:
    """True if napictl itself has all of these capabilities."""
    effective = int(status(host, "self", "CapEff") or "0", 16)
    return all(effective >> number & 1 for number in numbers)


def watched_files(host: Reader, pid: int, epoll_fd: int) -> Iterator[tuple[int, int]]:
    """List the inode and the file system of each file that an epoll instance watches.

    The kernel locks the instance while it makes the list, which holds up epoll_wait.
    """
    listing = host.read(f"/proc/{pid}/fdinfo/{epoll_fd}") or ""
    for inode, device in re.findall(r" ino:([0-9a-f]+) sdev:([0-9a-f]+)$", listing, re.M):
        yield int(inode, 16), int(device, 16)


@cache
def socket_file_system() -> int:
    """Return the number under which `watched_files` lists the file system of sockets."""
    with socket.socket(socket.AF_UNIX) as own:
        return os.minor(os.fstat(own.fileno()).st_dev)


def ipv6_addresses(host: Reader) -> list[tuple[bytes, bool]]:
    """List the namespace's IPv6 addresses, each with whether its scope is global."""
    rows = (line.split() for line in (host.read("/proc/net/if_inet6") or "").splitlines())
    return [(bytes.fromhex(row[0]), row[3] == "00") for row in rows]


def age_s(host: Reader, started: int) -> float:
    """Return how long ago a process started, from its start time in clock ticks since boot."""
    return float((host.read("/proc/uptime") or "0").split()[0]) - started * TICK_NS / 1e9
