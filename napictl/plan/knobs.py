"""The places where a subject holds a value of a setting, and their lasting names.

NAPI ids and IRQ numbers change when a driver restarts, so stored wishes and undo records name a
*slot*: "rx-3", "tx-3", "napi-2" (the device's third NAPI), "id-8193" (that very NAPI),
"vector-NAME-0" or "epoll-PID-STARTED-FD". A knob answers to several; the first is its best.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from napictl.changes import EVERY_SLOT, Target, Wish
from napictl.cpuset import format_cpus
from napictl.model import App, Device, Queue, Subject
from napictl.settings import CHANNELS, IRQ_CPUS, THREAD_CPUS, XPS_CPUS, Value


class Knob(NamedTuple):
    target: Target
    slots: tuple[str, ...]
    value: Value


def queue_slot(kind: str, number: int) -> str:
    return f"{kind}-{number}"


def napi_id_slot(napi_id: int) -> str:
    return f"id-{napi_id}"


def knobs(subject: Subject, setting: str) -> list[Knob]:
    """Only places whose present value is known: no other could be restored."""
    found = _find(subject, setting)
    return [Knob(target, slots, value) for target, slots, value in found if value is not None]


def by_slot(all_knobs: Iterable[Knob]) -> dict[str, Knob]:
    return {slot: knob for knob in all_knobs for slot in knob.slots}


def winners(all_knobs: list[Knob], wishes: Iterable[Wish]) -> list[tuple[Knob, Wish]]:
    """The last wish for each knob, unless that wish leaves it alone."""
    latest = {wish.slot: (order, wish) for order, wish in enumerate(wishes)}
    found = []
    for knob in all_knobs:
        if candidates := [latest[slot] for slot in (EVERY_SLOT, *knob.slots) if slot in latest]:
            wish = max(candidates, key=lambda candidate: candidate[0])[1]
            if wish.value is not None:
                found.append((knob, wish))
    return found


_Found = tuple[Target, tuple[str, ...], Value | None]


def _find(subject: Subject, setting: str) -> Iterator[_Found]:
    if isinstance(subject, App):
        for pid, started, fd, values, aliases in subject.epolls:
            slots = tuple("epoll-{}-{}-{}".format(*held) for held in ((pid, started, fd), *aliases))
            yield Target(pid=pid, started=started, fd=fd), slots, values.get(setting)
    elif setting == CHANNELS:
        yield Target(subject.ifindex), (EVERY_SLOT,), subject.channels and subject.channels.current
    elif setting == IRQ_CPUS:
        yield from _irqs(subject)
    elif setting == XPS_CPUS:
        for queue in subject.tx.values():
            yield _queue_target(subject, [queue]), _slots([queue]), format_cpus(queue.steering)
    elif setting == THREAD_CPUS or setting in subject.kernel.per_napi:
        yield from _napis(subject, setting)
    else:
        yield Target(subject.ifindex), (EVERY_SLOT,), subject.device_wide.get(setting)


def _napis(device: Device, setting: str) -> Iterator[_Found]:
    served = defaultdict(list)
    for queue in device.queues:
        served[queue.napi].append(queue)
    for position, napi in enumerate(device.napis):
        target = _queue_target(device, served[napi.id])._replace(napi=napi.id)
        slots = (*_slots(served[napi.id]), f"napi-{position}", napi_id_slot(napi.id))
        if setting == THREAD_CPUS:
            yield target._replace(thread=napi.thread), slots, format_cpus(napi.thread_cpus)
        else:
            yield target, slots, napi.values.get(setting)


def _irqs(device: Device) -> Iterator[_Found]:
    served = defaultdict(list)
    for queue in device.queues:
        served[queue.irq].append(queue)
    namesakes: Counter[str] = Counter()
    for irq in device.irqs.values():
        slots = _slots(served[irq.number])
        if not slots:
            name = "+".join(irq.names)
            slots = (f"vector-{name}-{namesakes[name]}",)
            namesakes[name] += 1
        target = _queue_target(device, served[irq.number])._replace(irq=irq.number)
        yield target, slots, format_cpus(irq.cpus)


def _slots(queues: list[Queue]) -> tuple[str, ...]:
    return tuple(queue_slot(queue.type, queue.id) for queue in queues)


def _queue_target(device: Device, queues: list[Queue]) -> Target:
    if not queues:
        return Target(device.ifindex)
    return Target(device.ifindex, queue_type=queues[0].type, queue=queues[0].id)
