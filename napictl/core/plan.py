"""The plan of a command, which the engine and the kinds fill in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from napictl.core.changes import Change, Rule, Wanted
from napictl.core.errors import Failure
from napictl.core.keys import AppKey, Slot, SubjectKey
from napictl.core.model import Stack, Subject
from napictl.core.settings import Value

Job = tuple[Rule, Sequence[Subject]]  # a rule, and the devices or apps that it applies to


class Notice(NamedTuple):
    """A note or a warning for the user."""

    level: str  # "note" or "warning"
    message: str


class Obstacle(NamedTuple):
    """A reason why a value can't be set. A pending one may go away, as when a link comes up."""

    subject: SubjectKey | None  # None if it is unknown what a profile's section means
    error: Failure
    pending: bool = False


class Save(NamedTuple):
    """A setting to record for undo, as the daemon may change it later on a command's behalf."""

    subject: Subject
    setting: str
    ours: Value | None = None  # the value that napictl will give new places; None for any


@dataclass(repr=False, eq=False)  # each generated method slows help and Tab
class Plan:
    """The values that are wanted, the changes that lead to them, and what stands in the way."""

    subjects: dict[SubjectKey, Subject] = field(default_factory=dict)
    # Four ranks of values, from the lowest. Only `wanted` can block the plan.
    restored: list[Wanted] = field(default_factory=list)  # put back, as after a NIC's reset
    wanted: list[Wanted] = field(default_factory=list)  # by the command or the profiles
    overrides: list[Wanted] = field(default_factory=list)  # stored overrides and holds
    imposed: list[Wanted] = field(default_factory=list)  # by planning, to avert harm or a conflict
    changes: list[Change] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    stacks: list[Stack] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)  # required sections without a device
    saves: dict[AppKey, list[Save]] = field(default_factory=dict)  # by the app whose intent it is

    def ranked(self) -> list[Wanted]:
        """List the values of every rank, so that the last one for a place wins."""
        return [*self.restored, *self.wanted, *self.overrides, *self.imposed]

    def want(self, subject: Subject, setting: str, slot: Slot, value: Value, rule: Rule) -> None:
        self.wanted.append(Wanted(subject.key, subject.name, setting, slot, value, rule.origin))

    def block(self, subject: Subject, message: str, hint: str, pending: bool = False) -> None:
        """Record why a subject can't have a value."""
        self.obstacles.append(Obstacle(subject.key, Failure(message, hint), pending))

    def note(self, message: str) -> None:
        self.say(Notice("note", message))

    def warn(self, message: str) -> None:
        self.say(Notice("warning", message))

    def say(self, notice: Notice) -> None:
        """Add a notice, unless the plan already has it."""
        if notice not in self.notices:
            self.notices.append(notice)

    def unless_blocked(self, even_if_pending: bool = False) -> "Plan":
        """Return the plan, or raise its first obstacle's error. Pending ones count on request."""
        for obstacle in sorted(self.obstacles, key=lambda obstacle: obstacle.pending):
            if even_if_pending or not obstacle.pending:
                raise obstacle.error
        return self
