"""What the kinds with a value for each queue share: slots, addresses and `--queues`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from napictl.core.changes import Address, Rule, grouped
from napictl.core.commands import napictl
from napictl.core.cpuset import format_list
from napictl.core.keys import (
    Slot,
)
from napictl.core.model import Device, Napi, Queue
from napictl.core.plan import Plan
from napictl.core.settings import Setting, Value
from napictl.kinds.base import Section, View
from napictl.kinds.channels import most_channels


def queue_slots(queues: Iterable[Queue]) -> tuple[Slot, ...]:
    return tuple(Slot.queue(queue.type, queue.id) for queue in queues)


def queue_address(device: Device, queues: Sequence[Queue]) -> Address:
    if not queues:
        return Address(device.ifindex)
    return Address(device.ifindex, queue_type=queues[0].type, queue=queues[0].id)


def napi_places(device: Device) -> Iterator[tuple[Napi, Address, tuple[Slot, ...]]]:
    served = grouped(device.queues, lambda queue: queue.napi)
    for position, napi in enumerate(device.napis):
        queues = served[napi.id]
        slots = (*queue_slots(queues), Slot.nth_napi(position), Slot.napi(napi.id))
        yield napi, queue_address(device, queues)._replace(napi=napi.id), slots


def selected_queues(plan: Plan, view: View, rule: Rule, device: Device) -> list[int]:
    """The RX queues, or a guest's vectors, that a rule selects, in the order written.

    Absent ones are pending, and are included as far as the device could ever have them.
    """
    present = device.vectors.keys() if device.passed_through else device.rx.keys()
    if rule.queues is None:
        return sorted(present)
    last = max(present, default=0)
    within = rule.queues.expand(last, below=last + 1)
    absent = [format_list(set(within) - present), rule.queues.above(last)]
    if any(absent):
        noun = "vector" if device.passed_through else "RX queue"
        message = f"{device.name} has no {noun} {','.join(filter(None, absent))}"
        plan.block(device, message, f"it has {format_list(present) or 'none'}", pending=True)
        within = rule.queues.expand(last, below=max(last + 1, most_channels(view.host, device)))
    elif not within:
        message = f"the list {rule.queues.text} selects no queue of {device.name}"
        plan.block(device, message, f"see '{napictl('show', device.name)}'", pending=True)
    return list(dict.fromkeys(within))


def lacks_places(device: Device, slots: Iterable[Slot], reachable: set[Slot]) -> bool:
    """Whether an RX queue that exists was asked for, and has no place."""
    return not (set(queue_slots(device.rx.values())) - reachable).isdisjoint(slots)


def export_by_queue(
    section: Section, view: View, device: Device, setting: Setting, default: Value | None = None
) -> None:
    """The usual value, and the RX queues that differ; nothing if all have the default."""
    places = view.places(device, setting.name)
    if all(place.value == default for place in places):
        return
    known = [
        (address.queue if address.queue_type == "rx" else None, "none" if value == "" else value)
        for address, _, value in places
        if value is not None
    ]
    unlinked = {value for queue, value in known if queue is None}  # only the device reaches them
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
