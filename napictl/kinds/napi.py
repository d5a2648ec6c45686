"""A NAPI's own values. Where the kernel has none for each NAPI, sysfs has them for the device."""

import errno
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from napictl.core.changes import Address, Change, Place, Rule, Wanted, slots_of
from napictl.core.commands import ip_link_set, napictl
from napictl.core.cpuset import format_list
from napictl.core.keys import (
    EVERY_SLOT,
    Slot,
    SubjectKey,
)
from napictl.core.model import NEWER_KERNEL, Device, Subject, Values
from napictl.core.plan import Plan
from napictl.core.polling import DEFER, GRO_FLUSH, NAPI_SETTINGS, SUSPEND, THREADED
from napictl.core.settings import Value
from napictl.core.units import MS, SECOND, format_duration
from napictl.host.base import Host
from napictl.kinds.base import Kind, Section, View
from napictl.kinds.queues import (
    export_by_queue,
    lacks_places,
    napi_places,
    selected_queues,
)
from napictl.nic.napis import SYSFS_FILES

NOTICEABLE_DELAY = 1 * MS


class NapiValues(Kind):
    settings = options = NAPI_SETTINGS
    lingers = True

    def select(self, plan: Plan, view: View, rule: Rule, subject: Subject) -> list[Slot]:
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

    def read(self, view: View, subject: Subject, setting: str) -> Iterable[Place]:
        assert isinstance(subject, Device)
        if setting not in subject.kernel.per_napi:
            return [
                Place(Address(subject.ifindex), (EVERY_SLOT,), subject.device_wide.get(setting))
            ]
        return (Place(at, slots, n.values.get(setting)) for n, at, slots in napi_places(subject))

    def check(self, plan: Plan, subject: Subject, asked: list[Wanted], places: list[Place]) -> None:
        assert isinstance(subject, Device)
        if lack := _kernel_lack(subject, asked, places):
            plan.block(subject, *lack)
        elif _is_idle(subject) and subject.why_idle:
            reason, hint = subject.why_idle
            plan.block(subject, f"{subject.name} {reason}", hint, pending=True)
        elif asked[0].setting in subject.kernel.per_napi and lacks_places(
            subject, (item.slot for item in asked), slots_of(places)
        ):
            plan.block(
                subject,
                f"{subject.name}: its driver ({subject.driver or 'unknown'}) doesn't tell which "
                "NAPI serves which queue",
                "set the whole device, or pick NAPIs with --napi; "
                f"'{napictl('show', subject.name)}' lists their ids",
            )

    def review(self, plan: Plan, view: View, subject: Subject, changes: list[Change]) -> None:
        assert isinstance(subject, Device)
        name = subject.name
        for change in changes:
            if change.address.napi is not None:
                plan.changes.append(change)
            elif (change.setting, change.new, subject.up) == (THREADED.name, "off", False):
                message = f"{name} is down, and turning its threads off now can hang the kernel"
                hint = f"run '{ip_link_set(name, 'up')}' first"
                plan.block(subject, message, hint, pending=True)
            elif not _is_idle(subject):
                plan.changes.append(change)
                plan.note(
                    f"{name}: this kernel has no per-NAPI {change.setting}, "
                    "so it is set for the whole device, through sysfs"
                )

    def advise(self, plan: Plan, view: View) -> None:
        new: dict[tuple[SubjectKey, int | None], dict[str, Value | None]] = defaultdict(dict)
        for change in plan.changes:
            new[change.subject, change.address.napi][change.setting] = change.new
        timing = (DEFER.name, GRO_FLUSH.name, SUSPEND.name)
        for key in dict.fromkeys(item.subject for item in plan.wanted if item.setting in timing):
            device = plan.subjects[key]
            assert isinstance(device, Device)
            holders = [(n.id, n.values) for n in device.napis] or [(0, device.device_wide)]
            outcomes = ({**values, **new[key, None], **new[key, n]} for n, values in holders)
            for outcome in dict.fromkeys(tuple(values.items()) for values in outcomes):
                for concern in concerns(dict(outcome)):
                    plan.warn(f"{device.name}: {concern.message}")

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        numbers = {s: s.to_kernel(values[s.name]) for s in NAPI_SETTINGS if s.name in values}
        if address.napi is not None:
            host.netlink_set("napi", {"id": address.napi} | {s.name: n for s, n in numbers.items()})
            return
        links = host.netlink("link", address.ifindex) or []
        if numbers.get(THREADED) == 0 and not all(link["up"] for link in links):
            # Hangs for ever on kernels with 689883de94dd and without 8dc87fc5d6a0.
            raise OSError(errno.ENETDOWN, "turning threads off on a link that is down may hang")
        for setting, number in numbers.items():
            host.write(SYSFS_FILES[setting], str(number), address.ifindex)

    def export(self, section: Section, view: View, device: Device) -> None:
        for setting in NAPI_SETTINGS if device.napis or not device.kernel.per_napi else ():
            export_by_queue(section, view, device, setting)


def _is_idle(device: Device) -> bool:
    """Without napi-set, sysfs keeps a down device's values for the NAPIs to come."""
    return bool(device.why_idle and (device.kernel.per_napi or device.up is not False))


def _kernel_lack(
    device: Device, asked: list[Wanted], places: list[Place]
) -> tuple[str, str] | None:
    setting, values = asked[0].setting, {item.value for item in asked}
    lead = f"{device.name}: this kernel"
    if device.passed_through:
        message = f"{device.name} is bound to {device.driver}, so its NAPIs are in the guest"
        return message, f"run napictl there; here, only '{napictl('pin')}' applies"
    if "busy-poll" in values and device.kernel.threaded_busy_poll is False:
        return f"{lead} has no busy-polling NAPI threads", "use Linux 6.19 or later"
    if setting in device.kernel.per_napi:
        return None
    if not places:  # what it lacks is as good as off
        return None if values <= {0, "off"} else (f"{lead} has no {setting}", NEWER_KERNEL)
    if asked[0].slot != EVERY_SLOT or len(values) > 1:
        newer = "use Linux 6.17 or later" if setting == THREADED.name else NEWER_KERNEL
        message = f"{lead} can set {setting} only for a whole device, not per NAPI"
        return message, f"set the whole device, or {newer}"
    return None


class Concern(NamedTuple):
    id: str
    message: str


def concerns(values: Values, partial: bool = False) -> Iterator[Concern]:
    """Combinations that the kernel accepts but that cannot work, or that hurt.

    A missing value counts as 0, unless `partial` says that something else may give it.
    """
    defer, flush, suspend = (int(values.get(s.name) or 0) for s in (DEFER, GRO_FLUSH, SUSPEND))
    zero = [s for s in (DEFER, GRO_FLUSH) if values.get(s.name, partial) in (0, None)]
    if suspend and zero:
        yield Concern(
            "suspend-without-deferral",
            f"{SUSPEND.name} does nothing while {DEFER.name} or {GRO_FLUSH.name} is 0",
        )
    elif defer and GRO_FLUSH in zero:
        yield Concern(
            "defer-without-timeout", f"{DEFER.name} does nothing while {GRO_FLUSH.name} is 0"
        )
    if suspend and suspend <= flush:
        yield Concern(
            "suspend-not-above-flush",
            f"{SUSPEND.name} {format_duration(suspend)} is not above "
            f"{GRO_FLUSH.name} {format_duration(flush)}, so it suspends nothing",
        )
    if suspend >= SECOND:
        yield Concern(
            "long-suspend-timeout",
            f"{SUSPEND.name} lets a program that stalls cut off all traffic on these queues, "
            f"ssh included, for {format_duration(suspend)}; the usual value is 20ms",
        )
    if flush >= NOTICEABLE_DELAY:
        yield Concern(
            "long-flush-timeout",
            f"{GRO_FLUSH.name} can delay all traffic on these queues, ssh included, "
            f"by {format_duration(flush)} a packet",
        )
