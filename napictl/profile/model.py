"""A profile, once it is read and checked."""

import re
from typing import NamedTuple

from napictl.changes import Rule
from napictl.errors import BadInput, quoted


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
    unit: str
    rule: Rule


class ProfileFile(NamedTuple):
    path: str
    text: str  # without its comments, as the journal keeps it for anybody to read


class Profile(NamedTuple):
    files: tuple[ProfileFile, ...] = ()
    devices: tuple[DeviceSection, ...] = ()
    apps: tuple[AppSection, ...] = ()
    warnings: tuple[str, ...] = ()


def parse_unit(text: str) -> str:
    """A unit's full name; as for systemctl, the type is .service unless it says otherwise."""
    name = text.strip()
    if not re.fullmatch(r"[A-Za-z0-9:_\\][A-Za-z0-9:_.@\\-]{0,246}", name):
        raise BadInput(f"{quoted(text)} is not a unit's name", "write one like memcached.service")
    return name if name.endswith((".service", ".scope", ".slice")) else f"{name}.service"
