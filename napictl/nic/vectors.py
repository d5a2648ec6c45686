"""Which of the host's IRQs are a device's: those that sysfs lists, or else those in its name."""

import posixpath
import re
from collections.abc import Callable, Iterable

from napictl.core.model import Irq, Link
from napictl.host.base import Host
from napictl.host.irqs import IrqReader, own_vectors
from napictl.nic.links import PCI_ADDRESS, pci_address


def read_numa_node(host: Host, bus_path: str | None) -> int | None:
    """Read the NUMA node of a device in sysfs; None if it has none."""
    return _node(host, f"{bus_path}/numa_node") if bus_path else None


def _node(host: Host, path: str) -> int | None:
    node = host.read_int(path)
    return node if node is not None and node >= 0 else None


def listed_vectors(host: Host, link: Link, reader: IrqReader) -> tuple[dict[int, Irq], bool]:
    """Return the IRQs that sysfs lists for a link, and whether that is one legacy line."""
    numbers, legacy = own_vectors(host, link.bus_path)
    irqs = {number: reader.once(number) for number in numbers}
    if legacy:  # the line that an unopened device would use is not yet its own
        irqs = {number: irq for number, irq in irqs.items() if irq.names and link.up is not False}
    return irqs, legacy


def linked_vectors(host: Host, numbers: set[int], link: Link, reader: IrqReader) -> dict[int, Irq]:
    """Return IRQs that only netlink gives, and all others of the PCI function in their names."""
    irqs: dict[int, Irq] = {}
    for number in (number for number in sorted(numbers) if number not in irqs):
        address = re.search(f"@pci:({PCI_ADDRESS})", ",".join(reader.once(number).names))
        is_other = address and address[1] != pci_address(link)
        path = host.follow(f"/sys/bus/pci/devices/{address[1]}") if address and is_other else None
        node = read_numa_node(host, path)
        if node is None:
            node = _node(host, f"/proc/irq/{number}/node")
        for each in (number, *own_vectors(host, path)[0]):
            irqs[each] = reader.once(each)._replace(node=node)
    return irqs


def found_by_name(
    host: Host, link: Link, reader: IrqReader, links: Callable[[], Iterable[Link]]
) -> dict[int, Irq]:
    """Return the IRQs whose handler's name can only be this device's."""
    numbers = {number for number, name in reader.actions if _names_hardware(link, name)}
    if alike := [(number, name) for number, name in reader.actions if _names_link(link, name)]:
        others = [other for other in links() if other.bus_path and other.key != link.key]
        listed = {other: own_vectors(host, other.bus_path)[0] for other in others}
        taken = {number for own in listed.values() for number in own}
        free = [name for number, name in reader.actions if number not in taken]
        if not _names_moved(link, [other for other in others if not listed[other]], free):
            rivals = [other for other in others if len(other.name) > len(link.name)]
            numbers |= {
                number
                for number, name in alike
                if number not in taken
                and not any(_names_hardware(other, name) for other in others)
                and not any(_names_link(rival, name) for rival in rivals)
            }
    return {number: reader.once(number) for number in numbers}


def _names_moved(link: Link, others: list[Link], handlers: list[str]) -> bool:
    """True if NICs seem to have been renamed while up, so that this name may be another's.

    The sign is a NIC without a handler in its name, and a handler in no NIC's name.
    """
    former = (name for name in handlers if re.match(r"(?:\w+-)?(?:eth|en[a-z])\w*[0-9]", name))
    return any(not any(_names(nic, name) for nic in (link, *others)) for name in former) and any(
        nic.up is not False and not any(_names(nic, name) for name in handlers) for nic in others
    )


def _names(link: Link, name: str) -> bool:
    """True if a handler is named after the link or its hardware."""
    return _names_hardware(link, name) or _names_link(link, name)


def _names_hardware(link: Link, name: str) -> bool:
    """True if a handler is named after the link's place on its bus."""
    bus_id = posixpath.basename(link.bus_path or "")
    if re.fullmatch("vif-[0-9]+", bus_id):  # on Xen's bus, vif-0 has handlers such as vif0-q1-rx
        return name.startswith(f"{bus_id.replace('-', '')}-q")
    return bus_id in name if re.fullmatch(PCI_ADDRESS, bus_id) else name == bus_id


def _names_link(link: Link, name: str) -> bool:
    """True if a handler is named after the link.

    For eth1, that is `eth1`, `eth1-rx-0`, `eth1:mac` or `DRIVER-eth1-0`, but not `eth10`.
    """
    ends = f"{name.removeprefix(f'{link.driver}-')}-"
    return ends.startswith((f"{link.name}-", f"{link.name}:"))
