"""A profile, once it is read and checked."""

import re
from typing import NamedTuple

from napictl.core.changes import Rule
from napictl.core.errors import BadInput, quoted


class Match(NamedTuple):
    """Globs, all of which must hold."""

    name: str | None = None
    driver: str | None = None
    pci: str | None = None
    mac: str | None = None

    def __str__(self) -> str:
        return ", ".join(f"{key} {glob}" for key, glob in self._asdict().items() if glob)


class DeviceSection(NamedTuple):
    place: str
    match: Match
    optional: bool
    rules: tuple[Rule, ...]  # its own, then its queue blocks


class AppSection(NamedTuple):
    place: str
    unit: str  # or a cgroup's path, which starts with a slash
    rule: Rule


class ProfileFile(NamedTuple):
    path: str
    text: str  # without its comments, as the journal keeps it for anybody to read


class SavedFile(NamedTuple):
    """A profile that a command writes."""

    path: str
    old: str | None
    new: str


class Profile(NamedTuple):
    files: tuple[ProfileFile, ...] = ()
    devices: tuple[DeviceSection, ...] = ()
    apps: tuple[AppSection, ...] = ()
    warnings: tuple[str, ...] = ()


_UNIT = r"[A-Za-z0-9:_\\*?[][][A-Za-z0-9:_.@\\*?!-]{0,246}"


def parse_unit(text: str) -> str:
    """A unit's full name, or a glob of names; a user's goes after its manager's and a slash.

    As for systemctl, the type is .service unless it says otherwise.
    """
    if not re.fullmatch(rf"(user@[][0-9*?!-]+(\.service)?/)?{_UNIT}", name := text.strip()):
        hint = "write one like nginx.service, redis@*.service or user@1000.service/web.service"
        raise BadInput(f"{quoted(text)} is not a unit's name", hint)
    if not re.search("[^][*?!]", re.sub(r"\.(service|scope|slice)$", "", name.split("/")[-1])):
        raise BadInput(f"{quoted(text)} would mean every unit", "write a part of their name")
    types = (".service", ".scope", ".slice")
    return "/".join(part if part.endswith(types) else f"{part}.service" for part in name.split("/"))


def parse_cgroup(text: str) -> str:
    """As /proc/PID/cgroup spells it. Its parts may be globs."""
    parts = [part for part in text.strip().removeprefix("/sys/fs/cgroup/").split("/") if part]
    if not parts or {".", ".."} & {*parts} or not text.isprintable() or len(text) > 4096:
        hint = "write one like /system.slice/docker-*.scope, as in /proc/PID/cgroup"
        raise BadInput(f"{quoted(text)} is not a cgroup beneath the root", hint)
    return "/" + "/".join(parts)
