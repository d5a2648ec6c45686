"""A NAPI's own values. Where the kernel has none for each NAPI, sysfs has them for the device."""

import errno
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from napictl.core.changes import Address, Change, Place, Wanted
from napictl.core.commands import ip_link_set, napictl
from napictl.core.keys import EVERY_SLOT, SubjectKey
from napictl.core.model import NEWER_KERNEL, Device, Napi, Subject, Values
from napictl.core.plan import Plan
from napictl.core.polling import DEFER, GRO_FLUSH, NAPI_SETTINGS, SUSPEND, THREADED
from napictl.core.settings import Value
from napictl.core.units import MS, SECOND, format_duration
from napictl.host.base import Host
from napictl.kinds.base import ExportedSection, HostView
from napictl.kinds.hooks import RememberedByDriver
from napictl.kinds.scopes import NapiKind
from napictl.nic.napis import SYSFS_FILES

NOTICEABLE_DELAY = 1 * MS


class NapiValues(RememberedByDriver, NapiKind):
    """Deferral, suspension and threading."""

    settings = NAPI_SETTINGS

    def get(self, host: Host, device: Device, napi: Napi, setting: str) -> Value | None:
        return napi.values.get(setting)

    def read(self, view: HostView, subject: Subject, setting: str) -> Iterable[Place]:
        assert isinstance(subject, Device)
        if setting not in subject.kernel.per_napi:
            return [
                Place(Address(subject.ifindex), (EVERY_SLOT,), subject.device_wide.get(setting))
            ]
        return super().read(view, subject, setting)

    def check(self, plan: Plan, subject: Subject, asked: list[Wanted], places: list[Place]) -> None:
        assert isinstance(subject, Device)
        if lack := _kernel_lack(subject, asked, places):
            plan.block(subject, *lack)
        elif asked[0].setting in subject.kernel.per_napi:
            super().check(plan, subject, asked, places)
        elif _is_idle(subject) and (idle := subject.why_idle):
            plan.block(subject, f"{subject.name} {idle.reason}", idle.hint, pending=True)

    def review(self, plan: Plan, view: HostView, subject: Subject, changes: list[Change]) -> None:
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

    def advise(self, plan: Plan, view: HostView) -> None:
        """Warn of the concerns about the values that each NAPI will end up with."""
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

    def export(self, section: ExportedSection, view: HostView, device: Device) -> None:
        if device.napis or not device.kernel.per_napi:
            super().export(section, view, device)


def _is_idle(device: Device) -> bool:
    """True if the device has no NAPIs, and nowhere to keep values for them.

    Without napi-set, sysfs keeps a down device's values for the NAPIs to come.
    """
    return bool(device.why_idle and (device.kernel.per_napi or device.up is not False))


def _kernel_lack(
    device: Device, asked: list[Wanted], places: list[Place]
) -> tuple[str, str] | None:
    """Return what this kernel lacks for the values, and the next step; None if nothing."""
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
    """A warning about a combination of values. `id` names it among doctor's findings."""

    id: str
    message: str


def concerns(values: Values, partial: bool = False) -> Iterator[Concern]:
    """List the combinations that the kernel accepts, but that cannot work or that hurt.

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
