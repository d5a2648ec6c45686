"""A profile, once it is read and checked."""

from typing import NamedTuple

from napictl.changes import Rule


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
    channels: int | None
    rules: tuple[Rule, ...]  # its own, then its queue blocks


class AppSection(NamedTuple):
    place: str
    unit: str
    rule: Rule


class Profile(NamedTuple):
    files: tuple[str, ...] = ()
    devices: tuple[DeviceSection, ...] = ()
    apps: tuple[AppSection, ...] = ()
    warnings: tuple[str, ...] = ()
