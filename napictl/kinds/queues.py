"""The slots and addresses of queues and NAPIs, and what `--queues` selects."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from napictl.core.changes import Address, Rule, grouped
from napictl.core.commands import napictl
from napictl.core.cpuset import format_list
from napictl.core.keys import Slot
from napictl.core.model import Device, Napi, Queue
from napictl.core.plan import Plan
from napictl.kinds.base import Direction, HostView
from napictl.nic.channels import most_channels


def queues_of(device: Device, direction: Direction) -> Mapping[int, Queue]:
    """Return a device's RX or TX queues, by number."""
    return device.rx if direction == "rx" else device.tx


def queue_slots(queues: Iterable[Queue]) -> tuple[Slot, ...]:
    """Return the slot of each queue."""
    return tuple(Slot.queue(queue.type, queue.id) for queue in queues)


def queue_address(device: Device, queues: Sequence[Queue]) -> Address:
    """Return the address of the first of these queues; without any, the device's."""
    if not queues:
        return Address(device.ifindex)
    return Address(device.ifindex, queue_type=queues[0].type, queue=queues[0].id)


def napi_places(device: Device) -> Iterator[tuple[Napi, Address, tuple[Slot, ...]]]:
    """List each NAPI with its address and its slots, the longest-lasting first."""
    served = grouped(device.queues, lambda queue: queue.napi)
    for position, napi in enumerate(device.napis):
        queues = served[napi.id]
        slots = (*queue_slots(queues), Slot.nth_napi(position), Slot.napi(napi.id))
        yield napi, queue_address(device, queues)._replace(napi=napi.id), slots


def selected_queues(
    plan: Plan, view: HostView, rule: Rule, device: Device, direction: Direction = "rx"
) -> list[int]:
    """List the queues, or a guest's vectors, that a rule selects, in the order written.

    Absent ones are a pending obstacle, and are listed as far as the device could ever have them.
    """
    present = (device.vectors if device.passed_through else queues_of(device, direction)).keys()
    if rule.queues is None:
        return sorted(present)
    last = max(present, default=0)
    within = rule.queues.expand(last, below=last + 1)
    absent = [format_list(set(within) - present), rule.queues.above(last)]
    if any(absent):
        noun = "vector" if device.passed_through else f"{direction.upper()} queue"
        message = f"{device.name} has no {noun} {','.join(filter(None, absent))}"
        plan.block(device, message, f"it has {format_list(present) or 'none'}", pending=True)
        within = rule.queues.expand(last, below=max(last + 1, most_channels(view.host, device)))
    elif not within:
        message = f"the list {rule.queues.text} selects no queue of {device.name}"
        plan.block(device, message, f"see '{napictl('show', device.name)}'", pending=True)
    return list(dict.fromkeys(within))


def lacks_places(device: Device, slots: Iterable[Slot], reachable: set[Slot]) -> bool:
    """True if one of the slots is an existing RX queue's, and not among the reachable ones."""
    return not (set(queue_slots(device.rx.values())) - reachable).isdisjoint(slots)
