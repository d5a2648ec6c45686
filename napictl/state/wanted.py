"""The wanted state: the profiles in force, and the overrides that outrank them."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from napictl.changes import EVERY_SLOT, Wanted
from napictl.profile.model import ProfileFile

ALL_DEVICES = ""

# A profile's text for ALL_DEVICES, and for each device that `apply --device` gave another.
# None means that the file is absent.
Versions = Mapping[str, ProfileFile | None]


@dataclass(frozen=True)
class State:
    profiles: Mapping[str, Versions] = field(default_factory=dict)  # by "NAMESPACE/FILE-NAME"
    overrides: tuple[Wanted, ...] = ()  # holds first; the last for a place wins
    held: frozenset[str] = frozenset()  # profiles that only a plain `apply` reads again
    held_values: tuple[Wanted, ...] = ()  # what stands in for those files; only ever reported
    transaction: int = 0  # the newest one that this includes

    @property
    def outranking(self) -> tuple[Wanted, ...]:
        """All that stands in for what the profile folders say."""
        return self.held_values + self.overrides

    def wants_the_same(self, other: "State") -> bool:
        mine, theirs = ((s.profiles, set(s.overrides), s.held) for s in (self, other))
        return mine == theirs

    def overriding(self, wanted: Iterable[Wanted], hold: bool = False) -> Self:
        return replace(self, overrides=merged([*self.overrides, *marked(wanted, hold)]))

    def without(self, unwanted: Callable[[Wanted], bool]) -> Self:
        return replace(
            self,
            overrides=tuple(item for item in self.overrides if not unwanted(item)),
            held_values=tuple(item for item in self.held_values if not unwanted(item)),
        )

    def holding(self, names: Iterable[str], values: Iterable[Wanted]) -> Self:
        values = merged([*self.held_values, *marked(values, hold=True)])
        return replace(self, held=self.held.union(names), held_values=values)

    def adopting(self, namespace: str, files: Sequence[ProfileFile]) -> Self:
        """With these files in force, but for those that are held."""
        offered = _by_name(namespace, files)
        kept = {n: v for n, v in self.profiles.items() if n in self.held or _foreign(n, namespace)}
        new = {n: {ALL_DEVICES: file} for n, file in offered.items() if n not in self.held}
        return replace(self, profiles={**new, **kept})

    def applying(
        self, namespace: str, files: Sequence[ProfileFile], devices: Collection[str] | None
    ) -> Self:
        """With these files in force, held or not; if `devices` are given, for those alone."""
        if devices is None:
            held = frozenset(name for name in self.held if _foreign(name, namespace))
            return replace(self, held=held).adopting(namespace, files)
        offered, profiles = _by_name(namespace, files), dict(self.profiles)
        for name in {*offered, *(n for n in profiles if not _foreign(n, namespace))}:
            versions = {k: v for k, v in profiles.pop(name, {}).items() if k not in devices}
            if offered.get(name) != versions.get(ALL_DEVICES):
                versions |= dict.fromkeys(devices, offered.get(name))
            if versions:
                profiles[name] = versions
        return replace(self, profiles=profiles)

    def files_in_force(self, namespace: str) -> dict[str, tuple[ProfileFile, ...]]:
        """In reading order, for ALL_DEVICES and for each device that has its own."""
        own = [v for name, v in sorted(self.profiles.items()) if not _foreign(name, namespace)]
        return {
            key: tuple(filter(None, (v.get(key, v.get(ALL_DEVICES)) for v in own)))
            for key in sorted({ALL_DEVICES}.union(*own))
        }

    def changed_profiles(self, other: "State") -> frozenset[str]:
        names = {*self.profiles, *other.profiles}
        return frozenset(n for n in names if self.profiles.get(n) != other.profiles.get(n))

    def held_files(self, namespace: str | None = None) -> list[str]:
        names = (name for name in self.held if not (namespace and _foreign(name, namespace)))
        return sorted({name.partition("/")[2] for name in names})


def profile_name(namespace: str, path: str) -> str:
    return f"{namespace}/{os.path.basename(path)}"


def _by_name(namespace: str, files: Sequence[ProfileFile]) -> dict[str, ProfileFile]:
    return {profile_name(namespace, file.path): file for file in files}


def _foreign(name: str, namespace: str) -> bool:
    return not name.startswith(f"{namespace}/")


def marked(wanted: Iterable[Wanted], hold: bool) -> list[Wanted]:
    origin = "hold" if hold else "override"
    return [item._replace(hold=hold, origin=item.origin or origin) for item in wanted]


def merged(wanted: Iterable[Wanted]) -> tuple[Wanted, ...]:
    """Without the values that later ones replace."""
    topics: dict[tuple[bool, str, str], dict[str, Wanted]] = {}
    for item in wanted:
        slots = topics.setdefault((item.hold, item.subject, item.setting), {})
        if item.slot == EVERY_SLOT:
            slots.clear()
        slots.pop(item.slot, None)
        slots[item.slot] = item
    holds_first = sorted(topics, key=lambda key: not key[0])
    return tuple(item for key in holds_first for item in topics[key].values())
