"""From wishes to the changes that differ from what is there, or to why they can't be made."""

from collections import defaultdict
from collections.abc import Iterable

from napictl.advice import concerns
from napictl.changes import EVERY_SLOT, Change, Wish
from napictl.cpuset import format_list
from napictl.host.writes import managed_irq
from napictl.model import App, Device, Subject
from napictl.plan.draft import Obstacle, Plan
from napictl.plan.knobs import Knob, by_slot, knobs, winners
from napictl.plan.pinning import unknown_irqs
from napictl.settings import (
    BY_NAME,
    CHANNELS,
    DEFER,
    GRO_FLUSH,
    IRQ_CPUS,
    SUSPEND,
    THREADED,
    Value,
)

NEWER_KERNEL = "use Linux 6.13 or later, or Linux 6.12 with the series in napictl's kernel/ folder"


def compare(plan: Plan, stored: Iterable[Wish] = ()) -> None:
    """Fill in the changes. `stored` wishes outrank the plan's, but never block it."""
    fresh, kept = _grouped(plan.wishes), _grouped(stored)
    for key, subject in plan.subjects.items():
        changes: list[Change] = []
        for setting in {**fresh[key], **kept[key]}:
            present = knobs(subject, setting)
            _check_reach(plan, subject, _surviving(fresh[key][setting]), present)
            wishes = fresh[key][setting] + kept[key][setting]
            if _is_device_wide(present):  # a narrower wish must not spread to every queue
                wishes = [wish for wish in wishes if wish.slot == EVERY_SLOT]
            changes += [
                Change(key, subject.name, setting, k.slots[0], k.target, k.value, w.value, w.origin)
                for k, w in winners(present, wishes)
                if k.value != w.value
            ]
        if isinstance(subject, Device):
            changes = [change for change in changes if _is_allowed(plan, subject, change)]
            if fresh[key].keys() & {DEFER.name, GRO_FLUSH.name, SUSPEND.name}:
                _advise(plan, subject, changes)
        plan.changes += by_target(changes)


def by_target(changes: Iterable[Change]) -> list[Change]:
    """One target's changes next to each other, so that they are written in one step."""
    groups = defaultdict(list)
    for change in changes:
        groups[change.subject, change.target].append(change)
    return [change for group in groups.values() for change in group]


def _grouped(wishes: Iterable[Wish]) -> defaultdict[str, defaultdict[str, list[Wish]]]:
    groups: defaultdict[str, defaultdict[str, list[Wish]]] = defaultdict(lambda: defaultdict(list))
    for wish in wishes:
        groups[wish.subject][wish.setting].append(wish)
    return groups


def _surviving(wishes: list[Wish]) -> list[Wish]:
    """A wish for every slot ends all before it."""
    last = max((i for i, wish in enumerate(wishes) if wish.slot == EVERY_SLOT), default=0)
    return wishes[last:]


def _is_device_wide(present: list[Knob]) -> bool:
    return len(present) == 1 and present[0].slots == (EVERY_SLOT,)


def _check_reach(plan: Plan, subject: Subject, wishes: list[Wish], present: list[Knob]) -> None:
    """Say why wishes find no knob. Only an RX queue or the whole subject is ever asked for."""
    wishes = [wish for wish in wishes if wish.value is not None]
    if not wishes:
        return
    setting, reachable = wishes[0].setting, by_slot(present)
    missed = [
        int(w.slot[3:]) for w in wishes if w.slot.startswith("rx-") and w.slot not in reachable
    ]
    if isinstance(subject, App):
        _check_app(plan, subject)
    elif setting == CHANNELS and not present:
        message = f"{subject.name} has no channel count to change ({subject.driver})"
        plan.block(subject, message, f"see 'ethtool -l {subject.name}'")
    elif setting == IRQ_CPUS and _check_queues_exist(plan, subject, missed):
        plan.obstacles.append(unknown_irqs(subject))
    elif setting in BY_NAME and _check_kernel(plan, subject, wishes, present):
        if not _check_active(plan, subject):
            return
        if _check_queues_exist(plan, subject, missed) and setting in subject.kernel.per_napi:
            plan.block(
                subject,
                f"{subject.name}: its driver ({subject.driver or 'unknown'}) doesn't tell which "
                "NAPI serves which queue",
                "set the whole device, or pick NAPIs with --napi; "
                f"'napictl show {subject.name}' lists their ids",
            )


def _check_app(plan: Plan, app: App) -> None:
    if not app.running:
        plan.block(app, f"{app.name} is not running", "start it first", pending=True)
    elif not app.epolls:
        plan.block(
            app,
            f"{app.name} has no epoll instance",
            "only epoll can suspend IRQs; io_uring, poll and select cannot",
            pending=True,
        )


def _check_queues_exist(plan: Plan, device: Device, missed: list[int]) -> bool:
    """Report the absent queues; return whether any of the missed ones is present."""
    if absent := [number for number in missed if number not in device.rx]:
        message = f"{device.name} has no RX queue {format_list(absent)}"
        plan.block(device, message, f"it has {format_list(device.rx) or 'none'}", pending=True)
    return len(absent) < len(missed)


def _check_active(plan: Plan, device: Device) -> bool:
    # Without napi-set, sysfs keeps a down device's values for the NAPIs to come.
    if (idle := device.why_idle) and (device.kernel.per_napi or device.up is not False):
        plan.block(device, f"{device.name} {idle.reason}", idle.hint, pending=True)
        return False
    return True


def _check_kernel(plan: Plan, device: Device, wishes: list[Wish], present: list[Knob]) -> bool:
    setting, kernel = wishes[0].setting, device.kernel
    values = {wish.value for wish in wishes}
    if device.passed_through:
        lack = f"is bound to {device.driver}, so its NAPIs are in the guest"
        hint = "run napictl there; here, only 'napictl pin' applies"
    elif "busy-poll" in values and kernel.threaded_busy_poll is False:
        lack, hint = "this kernel has no busy-polling NAPI threads", "use Linux 6.19 or later"
    elif setting in kernel.per_napi:
        return True
    elif not present:
        if values <= {0, "off"}:  # what it lacks is as good as off
            return True
        lack, hint = f"this kernel has no {setting}", NEWER_KERNEL
    elif wishes[0].slot != EVERY_SLOT or len(values) > 1:
        lack = f"this kernel can set {setting} only for a whole device, not per NAPI"
        newer = "use Linux 6.17 or later" if setting == THREADED.name else NEWER_KERNEL
        hint = f"set the whole device, or {newer}"
    else:
        return True
    plan.block(device, f"{device.name}{' ' if device.passed_through else ': '}{lack}", hint)
    return False


def _is_allowed(plan: Plan, device: Device, change: Change) -> bool:
    if change.setting == IRQ_CPUS and device.irqs[change.target.irq or 0].managed:
        plan.obstacles.append(Obstacle(device.key, managed_irq(device.name, change.target.irq)))
        return False
    if change.setting == CHANNELS:
        return _check_channels(plan, device, change.new)
    if change.setting in BY_NAME and change.target.napi is None:
        if change.setting == THREADED.name and change.new == "off" and device.up is False:
            message = f"{device.name} is down, and turning its threads off now can hang the kernel"
            plan.block(device, message, f"run 'ip link set {device.name} up' first", pending=True)
            return False
        if device.why_idle and (device.kernel.per_napi or device.up is not False):
            return False
        plan.note(
            f"{device.name}: this kernel has no per-NAPI {change.setting}, "
            "so it is set for the whole device, through sysfs"
        )
    return True


def _check_channels(plan: Plan, device: Device, count: Value | None) -> bool:
    assert device.channels
    if isinstance(count, int) and count > device.channels.maximum:
        message = f"{device.name} has at most {device.channels.maximum} channels, not {count}"
        plan.block(device, message, f"see 'ethtool -l {device.name}'")
        return False
    plan.warn(
        f"{device.name}: changing channels resets the NIC and disrupts its traffic; "
        "its other settings are planned on the new queues"
    )
    return True


def _advise(plan: Plan, device: Device, changes: list[Change]) -> None:
    new: dict[int | None, dict[str, Value | None]] = defaultdict(dict)
    for change in changes:
        new[change.target.napi][change.setting] = change.new
    outcomes = [{**napi.values, **new[None], **new[napi.id]} for napi in device.napis]
    outcomes = outcomes or [{**device.device_wide, **new[None]}]
    for outcome in dict.fromkeys(tuple(values.items()) for values in outcomes):
        for concern in concerns(dict(outcome)):
            plan.warn(f"{device.name}: {concern.message}")
