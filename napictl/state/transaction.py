"""A transaction, and the deadline at which it is reverted unless confirmed."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from napictl.core.changes import Change, Topic, Wanted, condensed, old_values
from napictl.core.keys import SubjectKey
from napictl.core.units import SECOND
from napictl.profile.model import SavedFile
from napictl.registry import kind_of
from napictl.state.wanted import State


@dataclass
class Transaction:
    """One command's changes, with all that is needed to undo them."""

    id: int
    command: str
    time: int  # seconds since the epoch
    namespace: str
    before: State
    records: list[Change] = field(default_factory=list)
    profiles: frozenset[str] = frozenset()  # the names of the profiles that it changed
    reset_subjects: tuple[SubjectKey, ...] = ()  # if the verb is `reset`
    fixes: tuple[Topic, ...] = ()  # the settings of unfinished transactions that it set anew
    files: tuple[SavedFile, ...] = ()  # the profiles that it wrote
    finished: bool = False

    def taken_back(self, state: State) -> State:
        """Return the wanted state with this transaction undone.

        Profiles that the daemon has adopted since stay. The versions that this transaction put in
        force are held, so that the daemon doesn't adopt them again.
        """
        profiles = {n: v for n, v in state.profiles.items() if n not in self.profiles}
        profiles |= {n: v for n, v in self.before.profiles.items() if n in self.profiles}
        taken = state.versions(self.profiles) - self.before.versions(self.profiles)
        if self.files:  # undo takes back the files too, so nothing needs holding
            taken = set()
        earlier = replace(
            self.before, profiles=profiles, undone=self.before.undone | state.undone | taken
        )
        # If it changed profiles, hold the old values. Then `diff` sees no drift, and an edit
        # elsewhere in the file brings none of the undone values back.
        return earlier.overriding(lasting(old_values(self.records)) if self.profiles else (), True)


def lasting(restored: Iterable[Wanted]) -> list[Wanted]:
    """Return restored values in the form in which they are stored as holds.

    A setting that is not `kept_after_undo` gets None, which leaves it to whoever chose it before,
    as an IRQ's CPUs are left to irqbalance.
    """
    return [
        item if kind_of(item.setting).kept_after_undo else item._replace(value=None)
        for item in condensed(list(restored))
    ]


class Deadline(NamedTuple):
    """The time at which some transactions are reverted, unless they are confirmed."""

    transaction: int  # the first; all later ones have joined it
    token: str  # tells this deadline's timers from an older one's
    deadline_ns: int  # on CLOCK_MONOTONIC
    joinable: bool = True  # later commands may share it

    @property
    def remaining_ns(self) -> int:
        return max(0, self.deadline_ns - time.monotonic_ns())

    @property
    def seconds_left(self) -> int:
        return -(-self.remaining_ns // SECOND)
