"""The base classes for a setting of a whole device, of each queue, or of each NAPI.

Each handles `--queues`, `--napi` and queue blocks, refuses a device that lacks the setting, and
feeds `show --all` and `export`. A subclass lists its `settings`, and writes `get` and `write`.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable

from napictl.core.changes import Address, Place, Rule, Wanted, slots_of
from napictl.core.commands import napictl
from napictl.core.cpuset import format_list
from napictl.core.keys import EVERY_SLOT, Slot
from napictl.core.model import Device, Napi, Queue, Subject
from napictl.core.plan import Plan
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import Description, Direction, ExportedSection, HostView, Kind, Part
from napictl.kinds.queues import (
    lacks_places,
    napi_places,
    queue_address,
    queue_slots,
    queues_of,
    selected_queues,
)


def _show_all_hint(device: Subject) -> str:
    return f"'{napictl('show', device.name, all=True)}' lists what it has"


class DeviceKind(Kind):
    """Settings of which a device has one value each."""

    always_shown = False  # `show --json` gives them even without --all

    @abstractmethod
    def get(self, host: Host, device: Device, setting: str) -> Value | None:
        """Return the device's value; None if it lacks the setting."""

    def read(self, view: HostView, subject: Subject, setting: str) -> Iterable[Place]:
        if isinstance(subject, Device) and not subject.passed_through:
            value = self.get(view.host, subject, setting)
            yield Place(Address(subject.ifindex), (EVERY_SLOT,), value)

    def check(self, plan: Plan, subject: Subject, asked: list[Wanted], places: list[Place]) -> None:
        if self.options and not places:
            message = f"{subject.name}: its driver doesn't let {asked[0].setting} be changed"
            plan.block(subject, message, _show_all_hint(subject))

    def values(self, view: HostView, device: Device) -> dict[Setting, Value | None]:
        """Return the device's value of each option; None for one that it lacks."""
        places = {setting: view.places(device, setting.name) for setting in self.options}
        return {setting: own[0].value if own else None for setting, own in places.items()}

    def describe(self, view: HostView, device: Device) -> Description:
        return Description(self.values(view, device))

    def export(self, section: ExportedSection, view: HostView, device: Device) -> None:
        for setting in self.options:
            for _, _, value in view.places(device, setting.name):
                assert value is not None
                section.keys[setting.name] = value


class _PartKind(Kind):
    """Settings of which each of a device's queues or NAPIs has its own value."""

    def __init__(self) -> None:
        super().__init__()
        self.options = tuple(setting._replace(per_queue=True) for setting in self.options)

    @property
    @abstractmethod
    def _part(self) -> Part: ...

    def refuse(self, plan: Plan, device: Device, asked: list[Wanted]) -> None:
        """Block the plan, as the device lacks the setting that is asked for."""
        part = "NAPI" if self._part == "napi" else f"{self._part.upper()} queue"
        hint = f"its driver or this kernel lacks that; {_show_all_hint(device)}"
        plan.block(device, f"{device.name} has no {part} with {asked[0].setting}", hint)

    def _needed_slots(self, asked: list[Wanted]) -> set[Slot]:
        """Return the slots that must have a place: an option's, unless its value is neutral."""
        own = (setting for setting in self.options if setting.name == asked[0].setting)
        return {item.slot for setting in own for item in asked if item.value != setting.neutral}

    def describe(self, view: HostView, device: Device) -> Description:
        listed = (setting for setting in self.options if not setting.column)
        return Description(places={self._part: {s: view.places(device, s.name) for s in listed}})

    def export(self, section: ExportedSection, view: HostView, device: Device) -> None:
        for setting in self.options:
            places = view.places(device, setting.name)
            if any(place.value != setting.neutral for place in places):
                self._export_places(section, device, setting, places)

    def _export_places(
        self, section: ExportedSection, device: Device, setting: Setting, places: list[Place]
    ) -> None:
        """Export the commonest value for the device, and a block for each queue that differs."""
        direction = "rx" if self._part == "napi" else self._part
        known = [
            (at.queue if at.queue_type == direction else None, "none" if value == "" else value)
            for at, _, value in places
            if value is not None
        ]
        # No queue block reaches these, so theirs must be the device's value.
        unlinked = {value for queue, value in known if queue is None}
        if len(unlinked) > 1:
            section.omissions.append(
                f"{device.name}: {setting.name} differs between NAPIs with no queue link"
            )
            return
        [(usual, _)] = Counter(unlinked or [value for _, value in known]).most_common(1)
        section.keys[setting.name] = usual
        for queue, value in known:
            if queue is not None and value != usual:
                section.queues[queue][setting.name] = value


class QueueKind(_PartKind):
    """Settings of which each RX queue, or each TX queue, has its own value.

    `--queues` and queue blocks count the queues of that direction.
    """

    direction: Direction

    @property
    def _part(self) -> Part:
        return self.direction

    def get(self, host: Host, device: Device, queue: Queue, setting: str) -> Value | None:
        """Return a queue's value; None if it lacks the setting.

        A kind that reads all queues at once overrides `read` instead.
        """
        raise NotImplementedError

    def read(self, view: HostView, subject: Subject, setting: str) -> Iterable[Place]:
        assert isinstance(subject, Device)
        for queue in queues_of(subject, self.direction).values() if subject.path else ():
            value = self.get(view.host, subject, queue, setting)
            yield Place(queue_address(subject, [queue]), queue_slots([queue]), value)

    def select(self, plan: Plan, view: HostView, rule: Rule, subject: Subject) -> list[Slot]:
        assert isinstance(subject, Device)
        if rule.napis is not None:
            return self._select_by_napi(plan, rule, subject)
        if rule.queues is None:
            return [EVERY_SLOT]
        numbers = selected_queues(plan, view, rule, subject, self.direction)
        return [Slot.queue(self.direction, number) for number in numbers]

    def _select_by_napi(self, plan: Plan, rule: Rule, device: Device) -> list[Slot]:
        ids = device.named_napis(rule.napis)
        served = [q for q in queues_of(device, self.direction).values() if q.napi in ids]
        if ids and not served:
            noun = f"{self.direction.upper()} queue"
            name = next(s.name for s in self.options if s.name in rule.options)
            message = f"{device.name}: no {noun} is known to belong to those NAPIs"
            plan.block(device, message, f"{name} is set per {noun}, so use --queues")
        return list(queue_slots(served))

    def check(self, plan: Plan, subject: Subject, asked: list[Wanted], places: list[Place]) -> None:
        assert isinstance(subject, Device)
        needed = self._needed_slots(asked)
        without = queues_of(subject, self.direction).keys() - {p.address.queue for p in places}
        lacking = [n for n in without if {EVERY_SLOT, Slot.queue(self.direction, n)} & needed]
        if needed and not places:
            self.refuse(plan, subject, asked)
        elif lacking:
            where = f"{self.direction.upper()} queue {format_list(lacking)}"
            message = f"{subject.name}: {where} has no {asked[0].setting}"
            plan.block(subject, message, "pick the other queues with --queues")


class NapiKind(_PartKind):
    """Settings of which each NAPI has its own value.

    `--queues` and queue blocks mean the NAPIs of those RX queues.
    """

    @property
    def _part(self) -> Part:
        return "napi"

    @abstractmethod
    def get(self, host: Host, device: Device, napi: Napi, setting: str) -> Value | None:
        """Return a NAPI's value; None if it lacks the setting."""

    def read(self, view: HostView, subject: Subject, setting: str) -> Iterable[Place]:
        assert isinstance(subject, Device)
        for napi, address, slots in napi_places(subject):
            yield Place(address, slots, self.get(view.host, subject, napi, setting))

    def select(self, plan: Plan, view: HostView, rule: Rule, subject: Subject) -> list[Slot]:
        assert isinstance(subject, Device)
        if rule.napis is not None:  # by its queue where it has one, which outlives the id
            ids = subject.named_napis(rule.napis)
            places = (place for place in napi_places(subject) if place[0].id in ids)
            return [slots[-1 if address.queue is None else 0] for _, address, slots in places]
        if rule.queues is None:
            return [EVERY_SLOT]
        selected = selected_queues(plan, view, rule, subject)
        napis = {subject.rx[number].napi for number in selected if number in subject.rx} - {None}
        if sharers := {q.id for q in subject.rx.values() if q.napi in napis} - set(selected):
            plan.warn(
                f"{subject.name}: RX queues {format_list(sharers)} share a NAPI with the selected "
                "ones, and change with them"
            )
        return [Slot.queue("rx", number) for number in selected]

    def check(self, plan: Plan, subject: Subject, asked: list[Wanted], places: list[Place]) -> None:
        assert isinstance(subject, Device)
        if not (needed := self._needed_slots(asked)):
            return
        name = subject.name
        if not subject.kernel.lists_napis:
            message = f"{name}: this kernel doesn't list NAPIs, which {asked[0].setting} needs"
            plan.block(subject, message, "use Linux 6.8 or later")
        elif idle := subject.why_idle:
            plan.block(subject, f"{name} {idle.reason}", idle.hint, pending=True)
        elif unreached := needed - ({EVERY_SLOT, *slots_of(places)} if places else set()):
            self._refuse_unreached(plan, subject, asked, unreached)

    def _refuse_unreached(
        self, plan: Plan, device: Device, asked: list[Wanted], unreached: set[Slot]
    ) -> None:
        """Block the plan for slots without a place, unless their queue or NAPI doesn't exist."""
        linked = {slot for _, _, slots in napi_places(device) for slot in slots}
        if lacks_places(device, unreached, linked):
            plan.block(
                device,
                f"{device.name}: its driver ({device.driver or 'unknown'}) doesn't tell which "
                "NAPI serves which queue",
                "set the whole device, or pick NAPIs with --napi; "
                f"'{napictl('show', device.name)}' lists their ids",
            )
        elif unreached & {EVERY_SLOT, *linked}:
            self.refuse(plan, device, asked)
