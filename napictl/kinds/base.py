"""What a kind of setting tells the engine. Kinds import their I/O late, so that Tab stays fast."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, NamedTuple, Protocol

from napictl.core.changes import Address, Change, Place, Rule, Wanted
from napictl.core.commands import napictl
from napictl.core.errors import Failure
from napictl.core.keys import (
    EVERY_SLOT,
    Slot,
    SubjectKey,
)
from napictl.core.model import App, Cpus, Device, Subject
from napictl.core.plan import Job, Obstacle, Plan
from napictl.core.settings import Setting, Value
from napictl.core.sockets import HeldListener
from napictl.host.base import Entry, Host

# A reset goes one port at a time, has every other value saved for undo, and is made by the daemon
# only when a device appears. With "napis", they come or go with their values, and traffic flows on.
Disturbance = Literal["reset", "napis"]


class Limit(NamedTuple):
    """What a driver allows, as far as it tells."""

    most: int | None = None
    fixed: bool = False


class Description(NamedTuple):
    """What `show` gives of a device's settings."""

    values: dict[Setting, Value | None]
    limits: dict[Setting, Limit] | None = None  # only with --all, as are these:
    places: Mapping[str, dict[Setting, list[Place]]] = {}  # by the kind's `listed_under`


class View(Protocol):
    """What a kind may ask of a survey."""

    host: Host

    @property
    def cpus(self) -> Cpus: ...

    @property
    def services(self) -> list[Entry]: ...

    def subject(self, key: SubjectKey) -> Subject | None: ...

    def places(self, subject: Subject, setting: str) -> list[Place]: ...

    def listeners(self, app: App) -> Sequence[HeldListener]: ...


class Files(Protocol):
    """The journal's folder, which other programs may read."""

    def read(self, name: str) -> str: ...

    def replace(self, name: str, text: str) -> None: ...


class Section(NamedTuple):
    """One section of an exported profile."""

    keys: dict[str, Value]
    queues: dict[int, dict[str, Value]]
    omissions: list[str]  # what a profile cannot say


class Input:
    """Options and profile keys, and the values that they stand for."""

    options: tuple[Setting, ...] = ()
    applies_to: type[Device] | type[App] = Device
    stays_on_tunnel = False  # a tunnel takes them itself, rather than the NIC beneath it
    group = "values"  # the daemon repairs all of a subject's group, or none of it

    def want(self, plan: Plan, view: View, jobs: Sequence[Job]) -> None:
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

    def resolve(self, plan: Plan, view: View, subject: Subject, setting: str, given: Any) -> Value:
        """What an option's value, such as `max`, means for this subject. May raise Failure."""
        value: Value = given
        return value

    def select(self, plan: Plan, view: View, rule: Rule, subject: Subject) -> list[Slot]:
        """The slots that a rule means."""
        return [EVERY_SLOT]

    def unfit(self, rule: Rule, device: Device) -> str | None:
        """Why one port of a bond or bridge can't take these options, as a verb phrase."""
        return None

    def export(self, section: Section, view: View, device: Device) -> None:
        """Add the keys that would give the device its present values."""


class Kind(Input, ABC):
    """Settings that are read and written in one way."""

    settings: tuple[Setting, ...]
    stage = 1  # lower ones are written first, and the rest is then planned again
    resets = False  # the NIC, whatever its driver; see `disturbs`
    transient = False  # places end at any time, may be shared, and their addresses are reused
    lingers = False  # a place that is gone may come back with its value
    renumbered = False  # after a restart, an address may stand for another place
    kept_after_undo = True  # else a restored value goes back to whoever chose it
    published = False  # whether it has a `publish`
    always_shown = False  # `show --json` asks for `describe` even without --all
    listed_under: Literal["napis", "queues"] | None = None  # `show --all` gives each place
    ignored: str | None = None  # the hint for a write that didn't last, if it is a special one

    @abstractmethod
    def read(self, view: View, subject: Subject, setting: str) -> Iterable[Place]:
        """A place whose value is None is ignored, as it could not be restored."""

    @abstractmethod
    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        """May raise OSError, which `explain` turns into a message."""

    def check(self, plan: Plan, subject: Subject, asked: list[Wanted], places: list[Place]) -> None:
        """Block the plan if the values that are asked of one setting find no place."""

    def review(self, plan: Plan, view: View, subject: Subject, changes: list[Change]) -> None:
        """Add to the plan those changes that can be made; block it for the others."""
        plan.changes += changes

    def advise(self, plan: Plan, view: View) -> None:
        """Add warnings that cost too much for every round of the daemon."""

    def accepts(self, setting: str, wanted: Value, found: Value) -> bool:
        """Whether a value that was read counts as the wanted one."""
        return found == wanted

    def is_rounding(self, change: Change, found: Value) -> bool:
        """Whether another value, read back just after the write, is what the driver made of it.

        If not, the command fails, with `ignored` as its hint.
        """
        return False

    def host_wide(self, address: Address) -> int | None:
        """The host's number for a place that several devices may reach."""
        return None

    def disturbs(self, subject: Subject, setting: str) -> Disturbance | None:
        return "reset" if self.resets else None

    def wiped_by(self, view: View, subject: Subject, changes: list[Change]) -> list[Address]:
        """The places whose values are lost with other kinds' changes, short of a reset."""
        return []

    def around_reset(
        self, view: View, change: Change, coming: Sequence[Change]
    ) -> AbstractContextManager[None]:
        """Make way for a write of a kind that `resets`. `coming` is all that is yet to write."""
        return nullcontext()

    def has_settled(self, before: Subject, after: Subject) -> bool:
        """Whether the driver has finished what a write began."""
        return True

    def confirm(self, plan: Plan, host: Host, changes: list[Change]) -> None:
        """After a command, say what the kernel accepted and yet doesn't do."""

    def publish(
        self, files: Files, view: View, wanted: list[Wanted], only: set[SubjectKey] | None
    ) -> None:
        """Tell other programs what napictl keeps, on every subject or `only` on these."""

    def survivors(self, host: Host, records: list[Change]) -> str | None:
        """A warning, if the values of a subject that is gone may live on."""
        return None

    def describe(self, view: View, device: Device) -> dict[Setting, Value | None]:
        """What `show --all` gives for the device as a whole."""
        return {}

    def limits(self, view: View, device: Device) -> dict[Setting, Limit]:
        return {}

    def label(self, address: Address) -> tuple[str, int]:
        """A place for a person: a word and a number, or no word for the whole device."""
        if address.queue is None and address.napi:
            return "NAPI", address.napi
        return address.queue_type or "", address.queue or 0

    def explain(self, error: OSError, change: Change, settings: str) -> Failure:
        word, number = self.label(change.address)
        if error.errno in (errno.EPERM, errno.EACCES):
            hint = "run napictl as root, with CAP_NET_ADMIN in the initial user namespace"
        elif error.errno == errno.EROFS:
            hint = "run napictl where /sys and /proc/irq are writable, outside any container"
        elif error.errno in (errno.ENOENT, errno.ENODEV, errno.ESRCH):
            hint = "it was removed or restarted meanwhile; run the command again"
        else:
            hint = "the kernel's log (dmesg) may say more"
        place = f" of {word} {number}" if word else ""
        return Failure(f"{change.name}: cannot set {settings}{place}: {error.strerror}", hint)


class Intent(Kind):
    """An app's settings that only the wanted state holds, so that they have no place."""

    applies_to = App
    derives = False  # whether other kinds' values follow from them

    def read(self, view: View, subject: Subject, setting: str) -> Iterable[Place]:
        return ()

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        raise AssertionError("a setting without a place is never written")


class DeviceKind(Kind):
    """Settings of which a device has one value each. A subclass needs `get` and `write`."""

    def __init__(self) -> None:
        self.options = self.settings

    @abstractmethod
    def get(self, host: Host, device: Device, setting: str) -> Value | None:
        """None if the device lacks the setting."""

    def read(self, view: View, subject: Subject, setting: str) -> Iterable[Place]:
        if isinstance(subject, Device) and not subject.passed_through:
            yield Place(
                Address(subject.ifindex), (EVERY_SLOT,), self.get(view.host, subject, setting)
            )

    def check(self, plan: Plan, subject: Subject, asked: list[Wanted], places: list[Place]) -> None:
        if not places:
            message = f"{subject.name}: its driver doesn't let {asked[0].setting} be changed"
            show = napictl("show", subject.name, all=True)
            plan.block(subject, message, f"'{show}' lists what it has")

    def describe(self, view: View, device: Device) -> dict[Setting, Value | None]:
        return {
            setting: next((place.value for place in view.places(device, setting.name)), None)
            for setting in self.settings
        }

    def export(self, section: Section, view: View, device: Device) -> None:
        values = self.describe(view, device).items()
        section.keys.update({setting.name: value for setting, value in values if value is not None})
