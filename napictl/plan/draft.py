"""A plan, as the planners fill it in."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from napictl.changes import Change, Rule, Wish
from napictl.discover.survey import Survey
from napictl.errors import Failure
from napictl.journal.intent import Intent
from napictl.model import Stack, Subject
from napictl.settings import Value


class Notice(NamedTuple):
    level: str  # "note" or "warning"
    message: str


class Obstacle(NamedTuple):
    """Why a wish cannot be met. A pending one may be met later, as when a link comes up."""

    subject: str
    error: Failure
    pending: bool = False


@dataclass
class Plan:
    subjects: dict[str, Subject] = field(default_factory=dict)
    wishes: list[Wish] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    stacks: list[Stack] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)  # required sections without a device
    honoured: list[Wish] = field(default_factory=list)  # stored wishes that outrank the profile
    intent: Intent = field(default_factory=Intent)  # what is stored once the plan is carried out

    def wish(self, subject: Subject, setting: str, slot: str, value: Value, rule: Rule) -> None:
        self.wishes.append(Wish(subject.key, subject.name, setting, slot, value, rule.origin))

    def block(self, subject: Subject, message: str, hint: str, pending: bool = False) -> None:
        self.obstacles.append(Obstacle(subject.key, Failure(message, hint), pending))

    def note(self, message: str) -> None:
        self._say(Notice("note", message))

    def warn(self, message: str) -> None:
        self._say(Notice("warning", message))

    def _say(self, notice: Notice) -> None:
        if notice not in self.notices:
            self.notices.append(notice)

    def raise_if_blocked(self) -> None:
        for obstacle in self.obstacles:
            if not obstacle.pending:
                raise obstacle.error


# A planner is asked again after each stage of writes. It holds its subjects by key, so a rename
# midway doesn't disturb it. A request resolves names, once, and returns the planner.
Planner = Callable[[Survey], Plan]
Request = Callable[[Survey, Intent], Planner]
