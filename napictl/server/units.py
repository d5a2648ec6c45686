"""A systemd unit's processes, read from its cgroup, which needs neither D-Bus nor privilege."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache

from napictl.core.errors import suggest
from napictl.host import procfs
from napictl.host.base import Host

_ROOTS = ("/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd")
_BOOTED = "/run/systemd/system"  # as sd_booted(3)
_UNIT_FOLDERS = (  # of systemd.unit(5)
    *(f"/run/systemd/{name}" for name in ("transient", "generator.early")),
    *(f"/{top}/systemd/{name}" for top in ("etc", "run") for name in ("system", "system.attached")),
    "/run/systemd/generator",
    *(f"/{top}/systemd/system" for top in ("usr/local/lib", "usr/lib", "lib")),
    "/run/systemd/generator.late",
)
_TYPES = (".service", ".scope", ".slice")


def running_units(host: Host) -> list[str]:
    """List the names of the units that have a cgroup."""
    return sorted({name for root in _ROOTS for name, _ in _units_in(host, root)})


def unit_pids(host: Host, unit: str) -> list[int]:
    """List a unit's processes, those in cgroups beneath it too; none if it isn't running."""
    for root in _ROOTS:
        if folders := _folders(host, root, unit):
            pids = {pid for folder in folders for pid in _members(host, folder)}
            return sorted(pids - {0})  # 0 is outside our PID namespace
    return []


def _folders(host: Host, root: str, unit: str) -> list[str]:
    folders = [root]
    for depth, part in enumerate(unit.removeprefix("/").split("/")):
        if unit.startswith("/"):
            found = [(name, f"{top}/{name}") for top in folders for name in host.listdir(top)]
        else:
            found = [pair for top in folders for pair in _units_in(host, top)]
        globs = {part} if depth or unit.startswith("/") else {part, _real_name(host, part)}
        folders = [path for name, path in found if any(fnmatchcase(name, g) for g in globs)]
    return folders


def among_users(host: Host, unit: str) -> str | None:
    """Return the full name of a user's unit of this name, which never stands in for it."""
    folders = (path for root in _ROOTS for path in _folders(host, root, f"user@*.service/{unit}"))
    managers = (re.findall(r"/(user@\d+\.service)/", path)[0] for path in folders)
    return next((f"{manager}/{unit}" for manager in managers), None)


def why_unknown(host: Host, unit: str) -> tuple[str, str] | None:
    """Return a message and a hint if systemd has no such service, as when it is misspelt.

    None for one that is merely stopped, and for scopes and slices, which need no file.
    """
    if not re.fullmatch(r"[^/*?[]+\.service", unit) or host.mode(_BOOTED) is None:
        return None
    files = {unit, re.sub(r"@.*", "@.service", unit)}
    if any(host.mode(f"{folder}/{f}") is not None for folder in _UNIT_FOLDERS for f in files):
        return None
    known = {name for folder in _UNIT_FOLDERS for name in host.listdir(folder)}
    known.update(running_units(host))
    if unit in known:
        return None
    return f"systemd has no unit {unit}", _nearest(unit, frozenset(known))


@lru_cache(maxsize=16)  # the daemon asks at every round
def _nearest(unit: str, known: frozenset[str]) -> str:
    """Make a hint with the nearest name. It leaves out the suffix, which all names share."""
    stems = (name.removesuffix(".service") for name in known if name.endswith(".service"))
    otherwise = "install it, or find its name with 'systemctl list-unit-files'"
    return suggest(unit.removesuffix(".service"), stems, otherwise)


def service_of(host: Host, pid: int) -> str | None:
    """Return the system service that a process belongs to, if any."""
    for controllers, path in procfs.cgroups(host, pid):
        found = re.match(r"(?:/[^/]+\.slice)*/_?([^/]+\.service)(?:/|$)", path)
        if found and controllers in ((), ("name=systemd",)):
            # user@ holds a user's every program. In a container, the path may be the host's.
            is_real = not found[1].startswith("user@") and pid in unit_pids(host, found[1])
            return found[1] if is_real else None
    return None


def _units_in(host: Host, folder: str) -> Iterator[tuple[str, str]]:
    """Yield the name and folder of each unit in a cgroup, and in the slices beneath it.

    A unit inside another unit is a user's or a container's namesake, and is left out.
    """
    for entry in host.listdir(folder):
        if entry.endswith(_TYPES):
            # systemd escapes a name that could clash with one of the kernel's files.
            yield entry.removeprefix("_"), f"{folder}/{entry}"
        if entry.endswith(".slice"):
            yield from _units_in(host, f"{folder}/{entry}")


def _real_name(host: Host, unit: str) -> str:
    """Resolve an alias, such as sshd.service, which links to a unit's file or template."""
    instance = unit.partition("@")[2].rpartition(".")[0]
    for file in dict.fromkeys((unit, unit.replace(f"@{instance}.", "@."))):
        for path in (f"{folder}/{file}" for folder in _UNIT_FOLDERS):
            if (real := host.follow(path)) or host.mode(path) is not None:
                return posixpath.basename(real or path).replace("@.", f"@{instance}.")
    return unit


def _members(host: Host, folder: str) -> Iterator[int]:
    if (listed := host.read(f"{folder}/cgroup.procs")) is not None:
        yield from map(int, listed.split())
        for entry in host.listdir(folder):
            yield from _members(host, f"{folder}/{entry}")
