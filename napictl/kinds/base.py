"""The contract between the engine and a kind of setting.

A new kind starts from a class in scopes.py; hooks.py has what only a few kinds need. Kinds import
their I/O late, so that help and Tab stay fast.
"""

import errno
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from napictl.core.changes import Address, Change, Place, Rule, Wanted
from napictl.core.errors import Failure
from napictl.core.keys import EVERY_SLOT, Slot, SubjectKey
from napictl.core.model import App, Cpus, Device, Subject
from napictl.core.plan import Job, Obstacle, Plan
from napictl.core.settings import Setting, Value
from napictl.core.sockets import HeldListener
from napictl.host.base import Entry, Host

Direction = Literal["rx", "tx"]
Part = Direction | Literal["napi"]  # of a device: its RX queues, its TX queues or its NAPIs


class Limit(NamedTuple):
    """The values that a driver allows for a setting, as far as it tells."""

    most: int | None = None
    fixed: bool = False


class Description(NamedTuple):
    """A device's settings, as `show` gives them."""

    values: Mapping[Setting, Value | None] = {}  # of the device as a whole
    limits: Mapping[Setting, Limit] | None = None
    places: Mapping[Part, Mapping[Setting, list[Place]]] = {}


class ExportedSection(NamedTuple):
    """One device's section of an exported profile."""

    keys: dict[str, Value]
    queues: dict[int, dict[str, Value]]  # the keys of each queue's block
    omissions: list[str]  # what a profile cannot say


class HostView(Protocol):
    """The part of a survey that a kind may use."""

    host: Host

    @property
    def cpus(self) -> Cpus: ...

    @property
    def services(self) -> list[Entry]: ...

    def subject(self, key: SubjectKey) -> Subject | None: ...

    def places(self, subject: Subject, setting: str) -> list[Place]: ...

    def listeners(self, app: App) -> Sequence[HeldListener]: ...


class OptionHandler:
    """Turns command-line options and profile keys into wanted values, and back for `export`."""

    options: tuple[Setting, ...]
    applies_to: type[Device] | type[App] = Device
    group: str  # the daemon repairs all of a subject's settings in one group, or none of them

    def want(self, plan: Plan, view: HostView, jobs: Sequence[Job]) -> None:
        """Add to the plan the values that the jobs ask for with these options."""
        for rule, subjects in jobs:
            if named := [s.name for s in self.options if s.name in rule.options]:
                for subject in (s for s in subjects if isinstance(s, self.applies_to)):
                    slots = self.select(plan, view, rule, subject)
                    for name in named:
                        try:
                            value = self.resolve(plan, view, subject, name, rule.options[name])
                        except Failure as error:
                            plan.obstacles.append(Obstacle(subject.key, error))
                            continue
                        for slot in slots:
                            plan.want(subject, name, slot, value, rule)

    def select(self, plan: Plan, view: HostView, rule: Rule, subject: Subject) -> list[Slot]:
        """List the subject's slots that a rule means."""
        return [EVERY_SLOT]

    def resolve(
        self, plan: Plan, view: HostView, subject: Subject, setting: str, given: Any
    ) -> Value:
        """Return the value that an option, such as `max`, means here. May raise Failure."""
        value: Value = given
        return value

    def export(self, section: ExportedSection, view: HostView, device: Device) -> None:
        """Add the keys that would give the device its present values."""


class Kind(OptionHandler, ABC):
    """Settings that are read and written in one way.

    Unless the class says otherwise, each setting is an option and the kind is a group of its own.
    A kind with `options = ()` is set on behalf of another, and only where the subject has it.
    """

    settings: tuple[Setting, ...]
    stage = 1  # lower ones are written first, and the rest is then planned again
    transient = False  # places end at any time, may be shared, and their addresses are reused
    kept_after_undo = True  # else a restored value goes back to whoever chose it
    ignored_hint: str | None = None  # the next step if a write reads back as another value

    def __init__(self) -> None:
        self.options = getattr(self, "options", self.settings)
        self.group = getattr(self, "group", self.settings[0].name)

    @abstractmethod
    def read(self, view: HostView, subject: Subject, setting: str) -> Iterable[Place]:
        """List the places that hold a setting. One whose value is None is never written."""

    @abstractmethod
    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        """Write settings to one place. May raise OSError, which `explain` turns into a message."""

    def check(self, plan: Plan, subject: Subject, asked: list[Wanted], places: list[Place]) -> None:
        """Block the plan if the values that are asked of one setting have no place to go to."""

    def review(self, plan: Plan, view: HostView, subject: Subject, changes: list[Change]) -> None:
        """Add to the plan those changes that can be made, and block it for the others."""
        plan.changes += changes

    def advise(self, plan: Plan, view: HostView) -> None:
        """Add the warnings that cost too much for every round of the daemon."""

    def accepts(self, setting: str, wanted: Value, found: Value) -> bool:
        """True if a value that was read counts as the wanted one."""
        return found == wanted

    def is_rounding(self, change: Change, found: Value) -> bool:
        """True if another value, read back after a write, is the driver's rounding of the new one.

        If not, the command fails.
        """
        return False

    def wiped_by(self, view: HostView, subject: Subject, changes: list[Change]) -> list[Address]:
        """List the places that lose their values through these changes, short of a NIC's reset."""
        return []

    def describe(self, view: HostView, device: Device) -> Description:
        """Return what `show --all` gives of this kind."""
        return Description()

    def label(self, address: Address) -> tuple[str, int]:
        """Name a place for a person, by a word and a number. A whole device has no word."""
        if address.queue is None and address.napi:
            return "NAPI", address.napi
        return address.queue_type or "", address.queue or 0

    def explain(self, error: OSError, change: Change, settings: Sequence[str]) -> Failure:
        """Turn the error of a write of these settings, to this change's place, into a message."""
        word, number = self.label(change.address)
        if error.errno in (errno.EPERM, errno.EACCES):
            hint = "run napictl as root, with CAP_NET_ADMIN in the initial user namespace"
        elif error.errno == errno.EROFS:
            hint = "run napictl where /sys and /proc/irq are writable, outside any container"
        elif error.errno in (errno.ENOENT, errno.ENODEV, errno.ESRCH):
            hint = "it was removed or restarted meanwhile; run the command again"
        else:
            hint = "the kernel's log (dmesg) may say more"
        what = ", ".join(settings) + (f" of {word} {number}" if word else "")
        return Failure(f"{change.name}: cannot set {what}: {error.strerror}", hint)


class IntentKind(Kind):
    """An app's settings that only the wanted state holds, so that they have no place on a host."""

    applies_to = App
    group = "intent"
    derives = False  # other kinds' values follow from them

    def read(self, view: HostView, subject: Subject, setting: str) -> Iterable[Place]:
        return ()

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        raise AssertionError("a setting without a place is never written")
