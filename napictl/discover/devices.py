"""One device's queues, NAPIs and IRQs, joined."""

import posixpath
import re

from napictl.changes import grouped
from napictl.cpuset import CpuSet, read_list, read_mask
from napictl.discover.irqnames import queue_irqs
from napictl.discover.layouts import NamedDevice
from napictl.discover.links import pci_address
from napictl.host.base import Entry, Host
from napictl.host.irqs import IrqReader, numbers_in, own_vectors
from napictl.kinds.napi import read_device_wide, values_in
from napictl.model import Device, Kernel, Link, Napi, Queue, Values

_STEERING_FILES = {"rx": "rps_cpus", "tx": "xps_cpus"}
QueueName = tuple[str, int]


def read_device(host: Host, link: Link, kernel: Kernel, irq_reader: IrqReader) -> Device:
    device_wide = read_device_wide(host, link.path)
    entries = {entry["id"]: entry for entry in host.netlink("napi", link.ifindex) or []}
    napis = [_read_napi(host, entries[napi_id], device_wide) for napi_id in sorted(entries)]
    linked = _read_queue_links(host, link, set(entries))

    numbers, legacy = own_vectors(host, link.bus_path)
    bus_id = posixpath.basename(link.bus_path or "")
    if not numbers and link.driver == "virtio_net":  # virtio-mmio has no file for its IRQ
        numbers, legacy = irq_reader.named(bus_id), True
    irqs = {number: irq_reader.read(number) for number in numbers}
    if legacy:  # the line that an unopened device would use is not yet its own
        irqs = {number: irq for number, irq in irqs.items() if irq.names and link.up is not False}
    ports = host.listdir(f"{link.bus_path}/net") if irqs else []
    named = NamedDevice(
        driver=link.driver,
        name=link.name,
        bus_id=bus_id or None,
        rx_queues=sum(kind == "rx" for kind, _ in linked),
        tx_queues=sum(kind == "tx" for kind, _ in linked),
        siblings=tuple(name for name in ports if name != link.name),
        vectors={number: irq.names for number, irq in irqs.items()},
        legacy=legacy,
    )
    irqs |= {n.irq: irq_reader.read(n.irq) for n in napis if n.irq and n.irq not in irqs}

    queues = _join(host, link, linked, napis, queue_irqs(named))
    return Device(
        key=link.key,
        name=link.name,
        ifindex=link.ifindex,
        driver=link.driver,
        pci=pci_address(link),
        up=link.up,
        numa_node=read_numa_node(host, link.pci_path or link.bus_path),
        kernel=kernel,
        irqs=dict(sorted(irqs.items())),
        napis=_with_queue_irqs(napis, queues),
        queues=queues,
        device_wide=device_wide,
        path=link.path,
    )


def read_numa_node(host: Host, bus_path: str | None) -> int | None:
    node = host.read_int(f"{bus_path}/numa_node") if bus_path else None
    return node if node is not None and node >= 0 else None


def _read_napi(host: Host, entry: Entry, device_wide: Values) -> Napi:
    thread = entry.get("pid")
    cpus = _thread_cpus(host, thread) if thread else None
    return Napi(entry["id"], entry.get("irq") or None, values_in(entry, device_wide), thread, cpus)


def _thread_cpus(host: Host, pid: int) -> CpuSet | None:
    # The kernel reports a PID of the initial namespace; in another, it may be any process.
    if not (host.read(f"/proc/{pid}/comm") or "napi/").startswith("napi/"):
        return None
    allowed = re.search(r"^Cpus_allowed_list:(.*)", host.read(f"/proc/{pid}/status") or "", re.M)
    return read_list(allowed[1]) if allowed else None


def _read_queue_links(host: Host, link: Link, napi_ids: set[int]) -> dict[QueueName, int | None]:
    """Every queue, with its NAPI where the driver links one. Linux 6.12 gives id 0 for none."""
    linked: dict[QueueName, int | None] = {
        (entry["type"], entry["id"]): entry["napi-id"] if entry.get("napi-id") in napi_ids else None
        for entry in host.netlink("queue", link.ifindex) or []
        if entry["type"] in _STEERING_FILES
    }
    if not linked and link.path:
        for kind in _STEERING_FILES:
            for number in numbers_in(host, f"{link.path}/queues", f"{kind}-"):
                linked[kind, number] = None
                if kind == "tx":  # a recording keeps only what is read, and XPS may be unreadable
                    host.read(f"{link.path}/queues/tx-{number}/tx_timeout")
    return dict(sorted(linked.items()))


def _join(
    host: Host,
    link: Link,
    linked: dict[QueueName, int | None],
    napis: list[Napi],
    by_name: dict[QueueName, int],
) -> tuple[Queue, ...]:
    irq_of = {napi.id: napi.irq for napi in napis}
    napis_on = grouped(napis, lambda napi: napi.irq)
    queues = []
    for (kind, number), napi_id in linked.items():
        irq, source = irq_of[napi_id] if napi_id else None, "netlink"
        named = by_name.get((kind, number))
        # Netlink has one IRQ for a NAPI. Where that is the RX vector, TX may have its own (e1000e).
        own_vector = kind == "tx" and irq == by_name.get(("rx", number)) and named not in napis_on
        if irq is None or (named and own_vector):
            irq, source = named, "name"
        if napi_id is None and irq is not None and len(napis_on.get(irq, ())) == 1:
            napi_id = napis_on[irq][0].id
        file = f"queues/{kind}-{number}/{_STEERING_FILES[kind]}"
        mask = link.path and host.read(f"{link.path}/{file}")
        queues.append(Queue(kind, number, napi_id, irq, source if irq else None, read_mask(mask)))
    return tuple(queues)


def _with_queue_irqs(napis: list[Napi], queues: tuple[Queue, ...]) -> tuple[Napi, ...]:
    """A NAPI without an IRQ link takes the IRQ of the RX queue that it serves."""
    irq_of = {queue.napi: queue.irq for queue in reversed(queues) if queue.irq}
    return tuple(n if n.irq else n._replace(irq=irq_of.get(n.id)) for n in napis)
