"""A systemd unit's processes, read from its cgroup, which needs neither D-Bus nor privilege."""

import posixpath
import re
from collections.abc import Iterator

from napictl.host.base import Host

_ROOTS = ("/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd")
_UNIT_FOLDERS = ("/etc/systemd/system", "/run/systemd/system", "/usr/lib/systemd/system")
_TYPES = (".service", ".scope", ".slice")


def running_units(host: Host) -> list[str]:
    return sorted({name for root in _ROOTS for name, _ in _units_in(host, root)})


def unit_pids(host: Host, unit: str) -> list[int]:
    """With those in the cgroups beneath it. None at all if it is stopped or unknown."""
    names = (unit, _real_name(host, unit))
    for name, path in (found for root in _ROOTS for found in _units_in(host, root)):
        if name in names:
            return sorted(set(_members(host, path)) - {0})  # 0 is outside our PID namespace
    return []


def service_of(host: Host, pid: int) -> str | None:
    """The system service that a process belongs to."""
    pattern = r"^\d+:(?:name=systemd)?:(?:/[^/\n]+\.slice)*/_?([^/\n]+\.service)(?:/|$)"
    found = re.search(pattern, host.read(f"/proc/{pid}/cgroup") or "", re.M)
    # user@ holds a user's every program. In a container, the path may be the host's.
    if found and not found[1].startswith("user@") and pid in unit_pids(host, found[1]):
        return found[1]
    return None


def _units_in(host: Host, folder: str) -> Iterator[tuple[str, str]]:
    """Only slices are entered: a unit inside another is a user's or a container's namesake."""
    for entry in host.listdir(folder):
        if entry.endswith(_TYPES):
            # systemd escapes a name that could clash with one of the kernel's files.
            yield entry.removeprefix("_"), f"{folder}/{entry}"
        if entry.endswith(".slice"):
            yield from _units_in(host, f"{folder}/{entry}")


def _real_name(host: Host, unit: str) -> str:
    """An alias, such as sshd.service, is a link to the unit's file."""
    for path in (f"{folder}/{unit}" for folder in _UNIT_FOLDERS):
        if (real := host.follow(path)) or host.mode(path) is not None:
            return posixpath.basename(real or path)
    return unit


def _members(host: Host, folder: str) -> Iterator[int]:
    if (listed := host.read(f"{folder}/cgroup.procs")) is not None:
        yield from map(int, listed.split())
        for entry in host.listdir(folder):
            yield from _members(host, f"{folder}/{entry}")
