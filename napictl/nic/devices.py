"""One device's queues, NAPIs and IRQs, joined."""

import posixpath
from collections.abc import Callable, Iterable

from napictl.core.changes import grouped
from napictl.core.cpuset import CpuSet, read_mask
from napictl.core.model import Device, Kernel, Link, Napi, Queue, Values
from napictl.host import procfs
from napictl.host.base import Entry, Host
from napictl.host.irqs import IrqReader, numbers_in
from napictl.nic.drivers import lookup
from napictl.nic.irqnames import foreign_irqs, queue_irqs
from napictl.nic.layouts import NamedDevice
from napictl.nic.links import pci_address
from napictl.nic.napis import read_device_wide, values_in
from napictl.nic.vectors import found_by_name, linked_vectors, listed_vectors, read_numa_node

_STEERING_FILES = {"rx": "rps_cpus", "tx": "xps_cpus"}
QueueName = tuple[str, int]


def read_device(
    host: Host,
    link: Link,
    napi_entries: Iterable[Entry],
    kernel: Kernel,
    irq_reader: IrqReader,
    links: Callable[[], Iterable[Link]],
) -> Device:
    """Read a link's queues, NAPIs and IRQs. `links` lists the host's, if they are needed."""
    device_wide = read_device_wide(host, link.path)
    entries = {entry["id"]: entry for entry in napi_entries}
    napis = [_read_napi(host, entries[napi_id], device_wide) for napi_id in sorted(entries)]
    linked = _read_queue_links(host, link, set(entries))

    driver = lookup(link.driver)
    is_virtual = not link.bus_path and bool(link.path or link.kind)
    irqs, legacy = listed_vectors(host, link, irq_reader)
    searched = not irqs and driver.has_irqs and bool(link.bus_path) and link.up is not False
    if searched:
        irqs, legacy = found_by_name(host, link, irq_reader, links), True
    ports = host.listdir(f"{link.bus_path}/net") if irqs else []
    named = NamedDevice(
        driver=link.driver,
        name=link.name,
        bus_id=posixpath.basename(link.bus_path or "") or None,
        rx_queues=sum(kind == "rx" for kind, _ in linked),
        tx_queues=sum(kind == "tx" for kind, _ in linked),
        siblings=tuple(name for name in ports if name != link.name),
        vectors={number: irq.names for number, irq in irqs.items()},
        legacy=legacy,
        channels=lambda: host.entry("channels", link.ifindex),
    )
    by_name = queue_irqs(named)
    # One IRQ for several queues may be a link's IRQ, beside others whose names we don't know.
    if searched and not driver.names_are_known and len(irqs) == 1 < named.rx_queues:
        by_name = {}
    irqs |= linked_vectors(host, {n.irq for n in napis if n.irq} - irqs.keys(), link, irq_reader)

    queues = _join(host, link, linked, napis, by_name)
    serving = {*(queue.irq for queue in queues), *(napi.irq for napi in napis)}
    foreign = foreign_irqs(named, serving) - serving
    return Device(
        key=link.key,
        name=link.name,
        ifindex=link.ifindex,
        driver=link.driver,
        pci=pci_address(link),
        up=link.up,
        numa_node=read_numa_node(host, link.pci_path or link.bus_path),
        kernel=kernel,
        irqs={number: irqs[number] for number in sorted(irqs.keys() - foreign)},
        napis=_with_queue_irqs(napis, queues),
        queues=queues,
        device_wide=device_wide,
        path=link.path,
        has_irqs=driver.has_irqs and not is_virtual,
        napis_need=driver.napis_need,
    )


def _read_napi(host: Host, entry: Entry, device_wide: Values) -> Napi:
    thread = entry.get("pid")
    cpus = _thread_cpus(host, thread) if thread else None
    return Napi(entry["id"], entry.get("irq") or None, values_in(entry, device_wide), thread, cpus)


def _thread_cpus(host: Host, pid: int) -> CpuSet | None:
    """Return the CPUs of a NAPI's thread; None if its PID is a stranger's."""
    # The kernel reports a PID of the initial namespace; in another, it may be any process.
    is_napi = (procfs.name(host, pid) or "napi/").startswith("napi/")
    return procfs.allowed_cpus(host, pid) if is_napi else None


def _read_queue_links(host: Host, link: Link, napi_ids: set[int]) -> dict[QueueName, int | None]:
    """Map every queue to its NAPI, or to None if the driver links none.

    Linux 6.12 gives id 0 for none.
    """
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
    """Make the queues, each with its IRQ from netlink, or else from the IRQs' names."""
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
    """Give each NAPI without an IRQ link the IRQ of the first queue that it serves."""
    irq_of = {queue.napi: queue.irq for queue in reversed(queues) if queue.irq}
    return tuple(n if n.irq else n._replace(irq=irq_of.get(n.id)) for n in napis)
