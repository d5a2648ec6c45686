"""Interfaces and the hardware behind them."""

import posixpath
import re

from napictl.core.keys import LinkKey, PortKey
from napictl.core.model import Link
from napictl.host.base import IFF_UP, Entry, Host

PCI_ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"


def read_links(host: Host, ifindex: int | None = None) -> dict[int, Link]:
    """Read every interface, or only one, and return them by ifindex."""
    entries = host.netlink("link", ifindex)
    if entries is None:
        entries = _entries_from_sysfs(host)
    links = (_read_link(host, entry) for entry in sorted(entries, key=lambda e: e["ifindex"]))
    return {link.ifindex: link for link in links}


def _entries_from_sysfs(host: Host) -> list[Entry]:
    names = host.listdir("/sys/class/net")
    indexes = {name: host.read_int(f"/sys/class/net/{name}/ifindex") for name in names}
    return [{"name": name, "ifindex": index} for name, index in indexes.items() if index]


def _read_link(host: Host, entry: Entry) -> Link:
    path = host.follow(f"/sys/class/net/{entry['name']}")
    bus_path = path and host.follow(f"{path}/device")
    up = entry.get("up")
    if up is None and path and (flags := host.read_int(f"{path}/flags", 16)) is not None:
        up = bool(flags & IFF_UP)
    return Link(
        key=_hardware_key(host, path, bus_path) or LinkKey(host.namespace, entry["ifindex"]),
        ifindex=entry["ifindex"],
        name=entry["name"],
        altnames=tuple(entry.get("alt-ifnames", ())),
        up=up,
        kind=entry.get("kind"),
        master=entry.get("master"),
        parent=entry.get("link"),
        parent_is_foreign="link-netnsid" in entry,
        mac=entry.get("perm-address"),
        path=path,
        bus_path=bus_path,
        pci_path=bus_path and _pci_path(bus_path),
        driver=(bus_path and driver_of(host, bus_path)) or entry.get("kind"),
    )


def _hardware_key(host: Host, path: str | None, bus_path: str | None) -> PortKey | None:
    """Return a NIC's key by its place on the bus; None if that doesn't tell it apart.

    A rebind gives a NIC a new ifindex, but leaves it in its place.
    """
    if not path or not bus_path:
        return None
    ports = [f"{bus_path}/net/{name}" for name in host.listdir(f"{bus_path}/net")]
    numbers = {port: host.read_int(f"{port}/dev_port") or 0 for port in {*ports, path}}
    if len(set(numbers.values())) < len(numbers):
        return None  # ports of one function that nothing tells apart
    return PortKey(re.sub("/virtio[0-9]+$", "", bus_path), numbers[path])


def _pci_path(bus_path: str) -> str | None:
    """Return the device's PCI function, which is its parent for virtio and subfunctions."""
    for path in (bus_path, posixpath.dirname(bus_path)):
        if re.fullmatch(PCI_ADDRESS, posixpath.basename(path)):
            return path
    return None


def driver_of(host: Host, bus_path: str) -> str | None:
    """Return the name of the driver that is bound to a device in sysfs."""
    target = host.readlink(f"{bus_path}/driver")
    return target and posixpath.basename(target)


def driver_at(host: Host, ifindex: int) -> str | None:
    """Return the name of an interface's driver; None if it has no hardware."""
    path = host.follow(f"/sys/class/net/{host.entry('link', ifindex).get('name')}")
    bus_path = path and host.follow(f"{path}/device")
    return bus_path and driver_of(host, bus_path)


def pci_address(link: Link) -> str | None:
    """Return the address of a link's PCI function; None if it has none."""
    return link.pci_path and posixpath.basename(link.pci_path)
