"""A profile, once it is read and checked."""

import re
from typing import NamedTuple

from napictl.core.changes import Rule
from napictl.core.errors import BadInput, quoted


class Match(NamedTuple):
    """The globs by which a section selects devices. A device must match all that are given."""

    name: str | None = None
    driver: str | None = None
    pci: str | None = None
    mac: str | None = None

    def __str__(self) -> str:
        return ", ".join(f"{key} {glob}" for key, glob in self._asdict().items() if glob)


class DeviceSection(NamedTuple):
    """A [[device]] section."""

    place: str  # FILE:LINE
    match: Match
    optional: bool
    rules: tuple[Rule, ...]  # its own, then its queue blocks


class AppSection(NamedTuple):
    """An [[app]] section."""

    place: str  # FILE:LINE
    unit: str  # or a cgroup's path, which starts with a slash
    rule: Rule


class ProfileFile(NamedTuple):
    """One profile's path and text."""

    path: str
    text: str  # without its comments, as the journal keeps it for anybody to read


class SavedFile(NamedTuple):
    """A profile that a command writes, with the text that it replaces, for undo."""

    path: str
    old: str | None  # None if there was no file
    new: str


class Profile(NamedTuple):
    """The sections of several profile files, in reading order."""

    files: tuple[ProfileFile, ...] = ()
    devices: tuple[DeviceSection, ...] = ()
    apps: tuple[AppSection, ...] = ()
    warnings: tuple[str, ...] = ()


_UNIT = r"[A-Za-z0-9:_\\*?[][][A-Za-z0-9:_.@\\*?!-]{0,246}"


def parse_unit(text: str) -> str:
    """Check a unit's name, or a glob of names, and return it in full.

    As for systemctl, the type is .service unless another is given. A user's unit follows the name
    of its manager and a slash.
    """
    if not re.fullmatch(rf"(user@[][0-9*?!-]+(\.service)?/)?{_UNIT}", name := text.strip()):
        hint = "write one like nginx.service, redis@*.service or user@1000.service/web.service"
        raise BadInput(f"{quoted(text)} is not a unit's name", hint)
    if not re.search("[^][*?!]", re.sub(r"\.(service|scope|slice)$", "", name.split("/")[-1])):
        raise BadInput(f"{quoted(text)} would mean every unit", "write a part of their name")
    types = (".service", ".scope", ".slice")
    return "/".join(part if part.endswith(types) else f"{part}.service" for part in name.split("/"))


def parse_cgroup(text: str) -> str:
    """Check a cgroup's path, and return it as /proc/PID/cgroup spells it. Parts may be globs."""
    parts = [part for part in text.strip().removeprefix("/sys/fs/cgroup/").split("/") if part]
    if not parts or {".", ".."} & {*parts} or not text.isprintable() or len(text) > 4096:
        hint = "write one like /system.slice/docker-*.scope, as in /proc/PID/cgroup"
        raise BadInput(f"{quoted(text)} is not a cgroup beneath the root", hint)
    return "/" + "/".join(parts)
