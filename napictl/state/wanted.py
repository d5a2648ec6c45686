"""The wanted state: the profiles in force, and the overrides that outrank them."""

import os
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from napictl.core.changes import Wanted
from napictl.core.keys import EVERY_SLOT, Slot, SubjectKey
from napictl.profile.model import ProfileFile

ALL_DEVICES = None

# A profile's text for ALL_DEVICES, and for each device that `apply --device` gave another.
# None means that the file is absent.
Versions = Mapping[SubjectKey | None, ProfileFile | None]


@dataclass(frozen=True)
class State:
    """The wanted state. It is immutable: the methods return changed copies."""

    profiles: Mapping[str, Versions] = field(default_factory=dict)  # by "NAMESPACE/FILE-NAME"
    overrides: tuple[Wanted, ...] = ()  # holds first; the last for a place wins
    undone: frozenset[tuple[str, int]] = frozenset()  # profile versions: name and checksum
    transaction: int = 0  # the id of the newest transaction that it includes

    def wants_the_same(self, other: "State") -> bool:
        """True if both have the same profiles, overrides and held versions."""
        mine, theirs = ((s.profiles, set(s.overrides), s.undone) for s in (self, other))
        return mine == theirs

    def overriding(self, wanted: Iterable[Wanted], hold: bool = False) -> Self:
        """Return the state with these values added as overrides or holds, but no derived ones."""
        origin = "hold" if hold else "override"
        stated = (item for item in wanted if not item.derived)
        marked = (item._replace(hold=hold, origin=item.origin or origin) for item in stated)
        return replace(self, overrides=merged([*self.overrides, *marked]))

    def without(self, unwanted: Callable[[Wanted], bool]) -> Self:
        """Return the state without the overrides and holds that `unwanted` selects."""
        return replace(self, overrides=tuple(item for item in self.overrides if not unwanted(item)))

    def versions(self, names: Iterable[str]) -> set[tuple[str, int]]:
        """Return the name and checksum of each version of these profiles, as `undone` has them."""
        files = ((n, f) for n in names for f in self.profiles.get(n, {ALL_DEVICES: None}).values())
        return {(name, _checksum(file)) for name, file in files}

    def adopting(self, namespace: str, files: Sequence[ProfileFile]) -> Self:
        """Return the state with these files as the namespace's profiles.

        A version that was taken back is not adopted until its file is edited.
        """
        by_name, profiles = _by_name(namespace, files), dict(self.profiles)
        for name in self._names(namespace, by_name):
            if (name, _checksum(by_name.get(name))) not in self.undone:
                profiles[name] = {ALL_DEVICES: by_name[name]} if name in by_name else {}
        return replace(self, profiles={name: v for name, v in profiles.items() if v})

    def _names(self, namespace: str, more: Iterable[str] = ()) -> list[str]:
        return sorted(
            {*more, *(name for name in self.profiles if name.startswith(f"{namespace}/"))}
        )

    def applying(
        self, namespace: str, files: Sequence[ProfileFile], devices: Collection[SubjectKey] | None
    ) -> Self:
        """Return the state with these files in force, held or not; only for `devices`, if given."""
        if devices is None:
            undone = frozenset(
                pair for pair in self.undone if not pair[0].startswith(f"{namespace}/")
            )
            return replace(self, undone=undone).adopting(namespace, files)
        by_name, profiles = _by_name(namespace, files), dict(self.profiles)
        for name in self._names(namespace, by_name):
            versions = {k: v for k, v in profiles.pop(name, {}).items() if k not in devices}
            if by_name.get(name) != versions.get(ALL_DEVICES):
                versions |= dict.fromkeys(devices, by_name.get(name))
            if versions:
                profiles[name] = versions
        return replace(self, profiles=profiles)

    def including(self, namespace: str, file: ProfileFile) -> Self:
        """Return the state with one more file in force, even if it was held."""
        [name] = _by_name(namespace, [file])
        undone = frozenset(pair for pair in self.undone if pair[0] != name)
        return replace(self, profiles={**self.profiles, name: {ALL_DEVICES: file}}, undone=undone)

    def files_in_force(self, namespace: str) -> dict[SubjectKey | None, tuple[ProfileFile, ...]]:
        """Return the files in reading order, for ALL_DEVICES and each device that has its own."""
        own = [self.profiles[name] for name in self._names(namespace)]
        return {
            key: tuple(filter(None, (v.get(key, v.get(ALL_DEVICES)) for v in own)))
            for key in dict.fromkeys([ALL_DEVICES, *(key for versions in own for key in versions)])
        }

    def changed_profiles(self, other: "State") -> frozenset[str]:
        """Name the profiles that differ between the two states."""
        names = {*self.profiles, *other.profiles}
        return frozenset(n for n in names if self.profiles.get(n) != other.profiles.get(n))

    def undone_files(self) -> list[str]:
        """Name the files of which a version was taken back."""
        return sorted({name.partition("/")[2] for name, _ in self.undone})


def _by_name(namespace: str, files: Sequence[ProfileFile]) -> dict[str, ProfileFile]:
    return {f"{namespace}/{os.path.basename(file.path)}": file for file in files}


def _checksum(file: ProfileFile | None) -> int:
    """Return a checksum of a profile that ignores white space; -1 for an absent file."""
    return zlib.crc32("".join(file.text.split()).encode()) if file else -1


def merged(wanted: Iterable[Wanted]) -> tuple[Wanted, ...]:
    """Drop the values that later ones replace, and put the holds first.

    The order is otherwise kept, as it decides the value of an IRQ that devices share.
    """
    topics: dict[tuple[bool, SubjectKey, str], dict[Slot, tuple[bool, int, Wanted]]] = {}
    for position, item in enumerate(wanted):
        slots = topics.setdefault((item.hold, item.subject, item.setting), {})
        if item.slot == EVERY_SLOT:
            slots.clear()
        slots[item.slot] = (not item.hold, position, item)
    return tuple(item for *_, item in sorted(e for own in topics.values() for e in own.values()))
