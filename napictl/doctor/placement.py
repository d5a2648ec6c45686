"""Checks of the CPUs that interrupts arrive on."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from napictl.core.commands import Fix, chain, napictl
from napictl.core.cpuset import CpuSet, format_cpus, format_list
from napictl.core.errors import Failure
from napictl.core.model import Device, Irq
from napictl.core.plan import Plan
from napictl.doctor.facts import Facts
from napictl.doctor.finding import Finding, Severity
from napictl.kinds.cpu_choice import pool_of


def _destination(irq: Irq) -> CpuSet:
    """Return the CPUs on which an IRQ arrives or, while a move is under way, will arrive."""
    return (None if irq.strays else irq.effective_cpus) or irq.cpus or frozenset()


def _rx_irqs(device: Device) -> list[Irq]:
    numbers = dict.fromkeys(queue.irq or 0 for queue in device.rx.values())
    return [device.irqs[number] for number in numbers if number in device.irqs]


def _list(irqs: Iterable[Irq]) -> str:
    return format_list(irq.number for irq in irqs)


def moves(facts: Facts) -> Iterator[Finding]:
    """Report IRQs that have not moved to the CPUs that they are set to."""
    for device in facts.devices:
        strays = [irq for irq in device.irqs.values() if irq.number in facts.strays]
        for irq in (irq for irq in strays if facts.strays[irq.number]):
            yield Finding(
                "irq-move-failed",
                "warning",
                device.name,
                f"IRQ {irq.number} is set to CPU {format_cpus(irq.cpus)}, yet CPU "
                f"{format_cpus(irq.effective_cpus)} still takes its interrupts",
                "pin it to another CPU, or restart the link; dmesg may say why it stays",
            )
        if pending := [irq for irq in strays if not facts.strays[irq.number]]:
            message = f"IRQ {_list(pending)} is quiet, and will move at its next interrupt"
            yield Finding("irq-move-pending", "info", device.name, message, None)


def piled_queues(facts: Facts) -> Iterator[Finding]:
    """Report a CPU that takes far more than its share of a device's RX interrupts."""
    for device in facts.devices:
        irqs = _rx_irqs(device)
        free = [irq for irq in irqs if irq.number not in facts.pinned and not irq.managed]
        load = Counter(min(cpus) for irq in free if len(cpus := _destination(irq)) == 1)
        for cpu, count in load.most_common(1):
            fair = _fair_share(irqs, device, facts)
            if count > fair and (count == len(irqs) or count > 2 * fair):
                yield Finding(
                    "queues-on-one-cpu",
                    "warning" if any(n.suspend_timeout for n in device.napis) else "info",
                    device.name,
                    f"CPU {cpu} takes {count} of its {len(irqs)} RX interrupts, "
                    "which caps the packet rate at what one CPU can do",
                    napictl("pin", device.name, cpus="local"),
                )


def _fair_share(irqs: Sequence[Irq], device: Device, facts: Facts) -> int:
    """Return the most of these IRQs that `--cpus local` would give one CPU."""
    try:
        pools = Counter(pool_of(Plan(), "local", device, irq.number, facts.cpus) for irq in irqs)
    except Failure:
        return len(irqs)
    return max(-(-count // len(pool)) for pool, count in pools.items())


def isolated_cpus(facts: Facts) -> Iterator[Finding]:
    """Report IRQs that arrive on an isolated CPU without being pinned there."""
    isolated = facts.cpus.reserved
    for device in (device for device in facts.devices if not device.passed_through):
        intruders = [
            irq
            for irq in device.irqs.values()
            if irq.names and irq.number not in facts.pinned and _destination(irq) & isolated
        ]
        for managed in (False, True):
            if irqs := [irq for irq in intruders if irq.managed == managed]:
                cpus = format_list(cpu for irq in irqs for cpu in _destination(irq) & isolated)
                # A snapshot has no journal, so there a narrow mask may be a pin of ours.
                meant = facts.recorded and all((irq.cpus or isolated) <= isolated for irq in irqs)
                yield Finding(
                    "irq-on-isolated-cpu",
                    "info" if meant else "warning",
                    device.name,
                    f"IRQ {_list(irqs)} arrives on the isolated CPU {cpus}"
                    + ("" if facts.recorded else ", which no profile and no 'pin' asked for"),
                    _evict(device, irqs, facts),
                )


def _evict(device: Device, irqs: Sequence[Irq], facts: Facts) -> Fix:
    """Return the fix that moves these IRQs off the isolated CPUs."""
    if irqs[0].managed:
        return "the kernel manages it: use fewer channels, or boot with isolcpus=managed_irq,..."
    if not device.rx or any(queue.irq is None for queue in device.rx.values()):
        return "its queues' IRQs are unknown: boot with irqaffinity= set to the other CPUs"
    numbers = {irq.number for irq in irqs}
    queues = {queue.id for queue in device.queues if queue.irq in numbers}
    others = "local" if numbers & {irq.number for irq in device.other_irqs} else None
    # Narrowing puts these queues on the CPUs of the first ones, so do it only to spare pins.
    if queues and facts.pinned & device.irqs.keys() and queues <= device.rx.keys():
        own = napictl("pin", device.name, queues=format_list(queues), cpus="local")
        return chain([own, napictl("pin", device.name, other_cpus=others)]) if others else own
    return napictl("pin", device.name, cpus="local" if queues else None, other_cpus=others)


class _DistantQueue(NamedTuple):
    """An RX queue whose IRQ arrives on none of its workers' CPUs."""

    irq: Irq
    queue: int
    workers: CpuSet
    polled: bool


def distant_workers(facts: Facts) -> Iterator[Finding]:
    """Report RX queues that interrupt another CPU or NUMA node than their workers run on."""
    for device in facts.devices:
        groups = defaultdict(list)
        for distant in _distant_queues(device, facts):
            here, there = (_nodes(c, facts) for c in (_destination(distant.irq), distant.workers))
            groups[bool(here and there and not here & there)].append(distant)
        for other_node, group in groups.items():
            costly = other_node and any(distant.polled for distant in group)
            severity: Severity = "warning" if costly else "info"
            yield Finding(
                "worker-on-other-node" if other_node else "worker-on-other-cpu",
                severity,
                device.name,
                f"RX queue {format_list(a.queue for a in group)} interrupts CPU "
                f"{format_list(cpu for a in group for cpu in _destination(a.irq))}, but its "
                f"workers run on CPU {format_list(cpu for a in group for cpu in a.workers)}"
                + (", on another NUMA node" if other_node else ", so each packet changes caches"),
                _colocate(device, group),
            )


def _distant_queues(device: Device, facts: Facts) -> Iterator[_DistantQueue]:
    for queue in device.rx.values():
        fed = [w for w in facts.workers if queue.napi in w.napis]
        fed = [w for w in fed if facts.polls(w) or facts.app_named]
        workers = frozenset(cpu for worker in fed for cpu in worker.cpus)
        irq = device.irqs.get(queue.irq or 0)
        if irq and workers and _destination(irq) and not _destination(irq) & workers:
            yield _DistantQueue(irq, queue.id, workers, any(map(facts.polls, fed)))


def _nodes(cpus: CpuSet, facts: Facts) -> set[int]:
    return {node for node, members in facts.cpus.nodes.items() if members & cpus}


def _colocate(device: Device, group: Sequence[_DistantQueue]) -> Fix:
    """Return the fix that puts these queues' IRQs and their workers on the same CPUs."""
    if any(distant.irq.managed for distant in group):
        return "the kernel manages these IRQs: move the workers, with CPUAffinity= or taskset"
    cpus = (sorted(distant.workers)[i % len(distant.workers)] for i, distant in enumerate(group))
    queues = format_list(distant.queue for distant in group)
    return napictl("pin", device.name, queues=queues, cpus=",".join(map(str, cpus)))
