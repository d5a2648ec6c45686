"""A systemd unit's processes, read from its cgroup, which needs neither D-Bus nor privilege."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

_ROOTS = ("/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd")
_UNIT_FOLDERS = ("/etc/systemd/system", "/run/systemd/system", "/usr/lib/systemd/system")
_TYPES = (".service", ".scope", ".slice")


def running_units() -> list[str]:
    return sorted({name for name, _ in _cgroups()})


def unit_pids(unit: str) -> list[int]:
    """With those in the cgroups beneath it. None at all if it is stopped or unknown."""
    names = (unit, _real_name(unit))
    for name, path in _cgroups():
        if name in names:
            return sorted({pid for folder, _, _ in os.walk(path) for pid in _members(folder)})
    return []


def service_of(pid: int) -> str | None:
    """The system service that a process belongs to."""
    pattern = r"^\d+:(?:name=systemd)?:(?:/[^/\n]+\.slice)*/_?([^/\n]+\.service)(?:/|$)"
    with suppress(OSError), open(f"/proc/{pid}/cgroup", errors="replace") as file:
        found = re.search(pattern, file.read(), re.M)
        # user@ holds a user's every program. In a container, the path may be the host's.
        if found and not found[1].startswith("user@") and pid in unit_pids(found[1]):
            return found[1]
    return None


def _cgroups() -> Iterator[tuple[str, str]]:
    for root in _ROOTS:
        yield from _units_in(root)


def _units_in(folder: str) -> Iterator[tuple[str, str]]:
    """Only slices are entered: a unit inside another is a user's or a container's namesake."""
    try:
        entries = [entry for entry in os.listdir(folder) if entry.endswith(_TYPES)]
    except OSError:
        return
    for entry in entries:
        # systemd escapes a name that could clash with one of the kernel's files.
        yield entry.removeprefix("_"), f"{folder}/{entry}"
        if entry.endswith(".slice"):
            yield from _units_in(f"{folder}/{entry}")


def _real_name(unit: str) -> str:
    """An alias, such as sshd.service, is a link to the unit's file."""
    for path in (f"{folder}/{unit}" for folder in _UNIT_FOLDERS):
        if os.path.lexists(path):
            return os.path.basename(os.path.realpath(path))
    return unit


def _members(folder: str) -> list[int]:
    with suppress(OSError), open(f"{folder}/cgroup.procs") as file:
        return [int(pid) for pid in file if int(pid)]  # 0 is one outside our PID namespace
    return []
