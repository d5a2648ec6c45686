"""From a rule to wishes for NAPI and epoll settings."""

from collections.abc import Sequence

from napictl.changes import EVERY_SLOT, Rule
from napictl.cpuset import format_list
from napictl.errors import Failure
from napictl.model import Device, Subject
from napictl.plan.draft import Plan
from napictl.plan.knobs import by_slot, knobs, napi_id_slot, queue_slot
from napictl.settings import DEFER


def selected_ids(rule: Rule, present: Sequence[int]) -> list[int]:
    """The queue numbers that a rule selects, in the order written. Some may be absent."""
    if rule.queues is None:
        return list(present)
    return list(dict.fromkeys(rule.queues.expand(last=max(present, default=0))))


def add_values(plan: Plan, rule: Rule, subject: Subject) -> None:
    slots = _slots(plan, rule, subject) if isinstance(subject, Device) else [EVERY_SLOT]
    for setting, value in rule.values.items():
        for slot in slots:
            plan.wish(subject, setting, slot, value, rule)


def _slots(plan: Plan, rule: Rule, device: Device) -> list[str]:
    if rule.napis is not None:
        return _napi_slots(rule, device)
    if rule.queues is None:
        return [EVERY_SLOT]
    selected = selected_ids(rule, list(device.rx))
    if not selected:
        message = f"the list {rule.queues.text} selects no queue of {device.name}"
        plan.block(device, message, f"see 'napictl show {device.name}'", pending=True)
    napis = {device.rx[number].napi for number in selected if number in device.rx} - {None}
    sharers = {queue.id for queue in device.rx.values() if queue.napi in napis} - set(selected)
    if sharers and rule.values:
        plan.warn(
            f"{device.name}: RX queues {format_list(sharers)} share a NAPI with the selected "
            "ones, and change with them"
        )
    return [queue_slot("rx", number) for number in selected]


def _napi_ids(rule: Rule, device: Device) -> set[int]:
    assert rule.napis
    return set(rule.napis.expand(last=device.napis[-1].id if device.napis else 0))


def _napi_slots(rule: Rule, device: Device) -> list[str]:
    """A NAPI's queue where it has one, so that the wish outlives the id."""
    wanted, known = _napi_ids(rule, device), by_slot(knobs(device, DEFER.name))
    slots = []
    for slot in (napi_id_slot(napi.id) for napi in device.napis if napi.id in wanted):
        linked = slot in known and known[slot].target.queue is not None
        slots.append(known[slot].slots[0] if linked else slot)
    return slots


def require_napis(rule: Rule, devices: Sequence[Device]) -> None:
    """Each id that --napi names must belong to one of the devices."""
    present = {napi.id for device in devices for napi in device.napis}
    wanted = set().union(*(_napi_ids(rule, device) for device in devices))
    if wanted - present or not wanted:
        names = " ".join(device.name for device in devices)
        raise Failure(
            f"{names}: there is no NAPI {format_list(wanted - present) or 'in that list'}",
            f"ids change when a link restarts; 'napictl show {names}' lists the present ones",
        )
