"""A transaction, and the deadline that may hang over it."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from napictl.core.changes import Change, Topic, Wanted, condensed, old_values
from napictl.core.keys import (
    SubjectKey,
)
from napictl.core.units import SECOND
from napictl.profile.model import SavedFile
from napictl.registry import kind_of
from napictl.state.wanted import State


@dataclass
class Transaction:
    id: int
    command: str
    time: int  # seconds since the epoch
    namespace: str
    before: State
    records: list[Change] = field(default_factory=list)
    profiles: frozenset[str] = frozenset()  # the names of those that it changed
    resets: tuple[SubjectKey, ...] = ()  # the subjects of a `reset`
    fixes: tuple[Topic, ...] = ()  # subjects and settings of unfinished ones, set anew
    files: tuple[SavedFile, ...] = ()  # the profiles that it wrote
    finished: bool = False

    def taken_back(self, state: State) -> State:
        """The state before it, but for the profiles that the daemon has adopted since."""
        profiles = {n: v for n, v in state.profiles.items() if n not in self.profiles}
        profiles |= {n: v for n, v in self.before.profiles.items() if n in self.profiles}
        taken = state.versions(self.profiles) - self.before.versions(self.profiles)
        if self.files:  # they go with it, so nothing need keep them out
            taken = set()
        earlier = replace(
            self.before, profiles=profiles, held=self.before.held | state.held | taken
        )
        # So that `diff` sees no drift, and an edit elsewhere in the file brings none of it back.
        return earlier.overriding(lasting(old_values(self.records)) if self.profiles else (), True)


def lasting(restored: Iterable[Wanted]) -> list[Wanted]:
    """How restored values are kept. CPUs go back to whoever chose them, as irqbalance."""
    return [
        item if kind_of(item.setting).kept_after_undo else item._replace(value=None)
        for item in condensed(list(restored))
    ]


class Deadline(NamedTuple):
    """Transactions that are reverted unless they are confirmed."""

    transaction: int  # the first; all later ones have joined it
    token: str  # tells this deadline's timers from an older one's
    deadline_ns: int  # on CLOCK_MONOTONIC
    joinable: bool = True

    @property
    def remaining_ns(self) -> int:
        return max(0, self.deadline_ns - time.monotonic_ns())

    @property
    def seconds_left(self) -> int:
        return -(-self.remaining_ns // SECOND)
