"""The wanted state: the profiles in force, and the overrides that outrank them."""

import os
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from napictl.core.changes import Wanted
from napictl.core.keys import (
    EVERY_SLOT,
    Slot,
    SubjectKey,
)
from napictl.profile.model import ProfileFile

ALL_DEVICES = None

# A profile's text for ALL_DEVICES, and for each device that `apply --device` gave another.
# None means that the file is absent.
Versions = Mapping[SubjectKey | None, ProfileFile | None]


@dataclass(frozen=True)
class State:
    profiles: Mapping[str, Versions] = field(default_factory=dict)  # by "NAMESPACE/FILE-NAME"
    overrides: tuple[Wanted, ...] = ()  # holds first; the last for a place wins
    held: frozenset[tuple[str, int]] = frozenset()  # versions that were taken back, by checksum
    transaction: int = 0  # the newest one that this includes

    def wants_the_same(self, other: "State") -> bool:
        mine, theirs = ((s.profiles, set(s.overrides), s.held) for s in (self, other))
        return mine == theirs

    def overriding(self, wanted: Iterable[Wanted], hold: bool = False) -> Self:
        origin = "hold" if hold else "override"
        stated = (item for item in wanted if not item.derived)
        marked = (item._replace(hold=hold, origin=item.origin or origin) for item in stated)
        return replace(self, overrides=merged([*self.overrides, *marked]))

    def without(self, unwanted: Callable[[Wanted], bool]) -> Self:
        return replace(self, overrides=tuple(item for item in self.overrides if not unwanted(item)))

    def versions(self, names: Iterable[str]) -> set[tuple[str, int]]:
        files = ((n, f) for n in names for f in self.profiles.get(n, {ALL_DEVICES: None}).values())
        return {(name, _checksum(file)) for name, file in files}

    def adopting(self, namespace: str, files: Sequence[ProfileFile]) -> Self:
        """With these files in force, but for those that were taken back and not edited since."""
        offered, profiles = _by_name(namespace, files), dict(self.profiles)
        for name in self._names(namespace, offered):
            if (name, _checksum(offered.get(name))) not in self.held:
                profiles[name] = {ALL_DEVICES: offered[name]} if name in offered else {}
        return replace(self, profiles={name: v for name, v in profiles.items() if v})

    def _names(self, namespace: str, more: Iterable[str] = ()) -> list[str]:
        return sorted(
            {*more, *(name for name in self.profiles if name.startswith(f"{namespace}/"))}
        )

    def applying(
        self, namespace: str, files: Sequence[ProfileFile], devices: Collection[SubjectKey] | None
    ) -> Self:
        """With these files in force, held or not; if `devices` are given, for those alone."""
        if devices is None:
            held = frozenset(pair for pair in self.held if not pair[0].startswith(f"{namespace}/"))
            return replace(self, held=held).adopting(namespace, files)
        offered, profiles = _by_name(namespace, files), dict(self.profiles)
        for name in self._names(namespace, offered):
            versions = {k: v for k, v in profiles.pop(name, {}).items() if k not in devices}
            if offered.get(name) != versions.get(ALL_DEVICES):
                versions |= dict.fromkeys(devices, offered.get(name))
            if versions:
                profiles[name] = versions
        return replace(self, profiles=profiles)

    def including(self, namespace: str, file: ProfileFile) -> Self:
        """With this file in force too."""
        [name] = _by_name(namespace, [file])
        held = frozenset(pair for pair in self.held if pair[0] != name)
        return replace(self, profiles={**self.profiles, name: {ALL_DEVICES: file}}, held=held)

    def files_in_force(self, namespace: str) -> dict[SubjectKey | None, tuple[ProfileFile, ...]]:
        """In reading order, for ALL_DEVICES and for each device that has its own."""
        own = [self.profiles[name] for name in self._names(namespace)]
        return {
            key: tuple(filter(None, (v.get(key, v.get(ALL_DEVICES)) for v in own)))
            for key in dict.fromkeys([ALL_DEVICES, *(key for versions in own for key in versions)])
        }

    def changed_profiles(self, other: "State") -> frozenset[str]:
        names = {*self.profiles, *other.profiles}
        return frozenset(n for n in names if self.profiles.get(n) != other.profiles.get(n))

    def held_files(self) -> list[str]:
        return sorted({name.partition("/")[2] for name, _ in self.held})


def _by_name(namespace: str, files: Sequence[ProfileFile]) -> dict[str, ProfileFile]:
    return {f"{namespace}/{os.path.basename(file.path)}": file for file in files}


def _checksum(file: ProfileFile | None) -> int:
    return zlib.crc32("".join(file.text.split()).encode()) if file else -1


def merged(wanted: Iterable[Wanted]) -> tuple[Wanted, ...]:
    """Without the values that later ones replace. The order decides an IRQ that devices share."""
    topics: dict[tuple[bool, SubjectKey, str], dict[Slot, tuple[bool, int, Wanted]]] = {}
    for position, item in enumerate(wanted):
        slots = topics.setdefault((item.hold, item.subject, item.setting), {})
        if item.slot == EVERY_SLOT:
            slots.clear()
        slots[item.slot] = (not item.hold, position, item)
    return tuple(item for *_, item in sorted(e for own in topics.values() for e in own.values()))
