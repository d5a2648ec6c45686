"""Finding a host's devices by name or by key."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

from napictl.core.changes import grouped
from napictl.core.commands import Command, ip
from napictl.core.errors import Failure, quoted, suggest
from napictl.core.keys import DeviceKey, LinkKey, ProcessKey, SubjectKey, VfioKey
from napictl.core.model import Cpus, Device, Kernel, Link, Stack
from napictl.core.polling import SUSPEND
from napictl.host.base import Entry, Host
from napictl.host.cpus import read_cpus
from napictl.host.irqs import IrqReader
from napictl.nic import passthrough
from napictl.nic.devices import read_device
from napictl.nic.drivers import lookup
from napictl.nic.links import PCI_ADDRESS, pci_address, read_links
from napictl.nic.napis import probe_kernel
from napictl.nic.siblings import among_siblings
from napictl.nic.stacks import Stacks


class Selection(NamedTuple):
    """The devices that a command's names stand for."""

    devices: tuple[Device, ...]
    stacks: tuple[Stack, ...] = ()  # the names that stood for other devices
    named: frozenset[DeviceKey] = frozenset()  # keys of the devices that were named themselves


class DeviceSurvey:
    """A host's devices and CPUs at one moment. Each part is read when first needed, once."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.irqs = IrqReader(host)
        self._devices: dict[int, Device] = {}
        self._alone: dict[int, Device] = {}  # as read, before its siblings are known
        self._single_links: dict[SubjectKey, Link] = {}
        self._ifindexes: dict[SubjectKey, int] = {}  # by key, as earlier surveys found them
        self._functions: dict[str | None, list[Link]] = {}  # likewise, the links on each

    def again(self) -> Self:
        """Survey the host anew after a write, reading only the links that are asked for."""
        later = type(self)(self.host)
        later._ifindexes, later._functions = self._ifindexes, self._functions
        vars(later).update(
            {k: v for k, v in vars(self).items() if k in ("kernel", "cpus", "services")}
        )
        return later

    @cached_property
    def links(self) -> dict[int, Link]:
        """Every interface, by ifindex."""
        links = read_links(self.host)
        self._ifindexes.update((link.key, link.ifindex) for link in links.values())
        self._functions = grouped(links.values(), _function)
        return links

    @cached_property
    def stacks(self) -> Stacks:
        """What lies beneath each interface."""
        return Stacks(self.host, self.links)

    @cached_property
    def cpus(self) -> Cpus:
        """The host's CPUs and NUMA nodes."""
        return read_cpus(self.host)

    @cached_property
    def services(self) -> list[Entry]:
        """The running programs that tune the same things."""
        return self.host.services() or []

    @cached_property
    def kernel(self) -> Kernel:
        """The kernel's features."""
        return probe_kernel(self.host)

    @cached_property
    def napi_entries(self) -> dict[int, list[Entry]]:
        """The netlink entries of all NAPIs, by ifindex."""
        return dict(grouped(self.host.netlink("napi") or [], lambda entry: entry["ifindex"]))

    def _napis_of(self, link: Link) -> list[Entry]:
        """List a link's NAPIs, from the dump of all if that has been made."""
        if "napi_entries" in vars(self):
            return self.napi_entries.get(link.ifindex, [])
        return self.host.netlink("napi", link.ifindex) or []

    def device(self, link: Link) -> Device:
        """Return a link's device, with its queues, NAPIs, IRQs and siblings."""
        if link.ifindex not in self._devices:
            device = self._read_alone(link)
            others = [self._read_alone(other) for other in self._may_share(link, device)]
            self._devices[link.ifindex] = among_siblings(device, others)
        return self._devices[link.ifindex]

    def _read_alone(self, link: Link) -> Device:
        def read(link: Link) -> Device:
            napis = self._napis_of(link)
            return read_device(
                self.host, link, napis, self.kernel, self.irqs, lambda: self.links.values()
            )

        if link.ifindex not in self._alone:
            device, renamed = read(link), self._renamed(link)
            self._alone[link.ifindex] = read(renamed) if renamed else device
        return self._alone[link.ifindex]

    def _may_share(self, link: Link, device: Device) -> list[Link]:
        """List the links that may share the device's IRQs.

        Those are the others on its PCI function, or every NIC if an IRQ has several handlers.
        """
        if any(len(irq.names) > 1 for irq in device.irqs.values()):
            return [k for k in self.links.values() if k.bus_path and k.key != link.key]
        if not (device.has_irqs and link.bus_path):
            return []
        known = self._functions.get(_function(link), ())
        return [k for old in known if old.key != link.key and (k := self._link_with(old.key))]

    def _renamed(self, link: Link) -> Link | None:
        """Return the link under its new name, if it was renamed while it was read."""
        if link.path and self.host.read_int(f"{link.path}/ifindex") == link.ifindex:
            return None
        present = read_links(self.host, link.ifindex).get(link.ifindex)
        return present if present and present.name != link.name else None

    def passed_through(self, address: str) -> Device | None:
        """Return the device at a PCI address; None unless it is handed to a guest."""
        return passthrough.read_passed_through(self.host, address, self.kernel, self.irqs)

    def device_with(self, key: DeviceKey) -> Device | None:
        """Return the device that a stored key stands for now; None if that is gone."""
        if isinstance(key, VfioKey):
            return self.passed_through(key.address)
        link = self._link_with(key)
        return link and self.device(link)

    def _link_with(self, key: DeviceKey) -> Link | None:
        if "links" not in vars(self) and (ifindex := self._ifindexes.get(key)):
            if key not in self._single_links:
                self._single_links.update(
                    (k.key, k) for k in read_links(self.host, ifindex).values()
                )
            if key in self._single_links:
                return self._single_links[key]
        return self._links_by_key.get(key)

    def covers(self, key: SubjectKey | None) -> bool:
        """True if a key may belong to this network namespace."""
        return not isinstance(key, LinkKey) or key.namespace == self.host.namespace

    def has_ended(self, key: SubjectKey) -> bool:
        """True if a key can never stand for anything again, unlike a NIC's or a unit's."""
        if isinstance(key, ProcessKey):
            return self.host.mode(f"/proc/{key.pid}") is None
        return isinstance(key, LinkKey) and self.covers(key) and key not in self._links_by_key

    @cached_property
    def _links_by_key(self) -> dict[DeviceKey, Link]:
        return {link.key: link for link in self.links.values()}

    @cached_property
    def _links_by_name(self) -> dict[str, Link]:
        return {name: link for link in self.links.values() for name in (link.name, *link.altnames)}

    def link_named(self, name: str) -> Link | None:
        """Return the link with this name or alternative name, if there is one."""
        return self._links_by_name.get(name)

    def receiving_links(self) -> list[Link]:
        """List each link that has a NAPI or, if the kernel doesn't say, may have one."""
        if self.kernel.lists_napis:
            return [link for link in self.links.values() if link.ifindex in self.napi_entries]
        return [
            link for link in self.links.values() if link.bus_path or lookup(link.driver).napis_need
        ]

    def receiving(self) -> Selection:
        """Select the devices of `receiving_links`."""
        return Selection(tuple(self.device(link) for link in self.receiving_links()))

    def with_suspend_timeout(self) -> list[Device]:
        """List the devices of which a NAPI has an irq-suspend-timeout."""
        entries = self.napi_entries.items()
        indexes = (index for index, own in entries if any(e.get(SUSPEND.name) for e in own))
        return [self.device(self.links[index]) for index in indexes if index in self.links]

    def receiving_besides(self, devices: Sequence[Device]) -> list[Device]:
        """List the devices that receive, other than these."""
        keys = {device.key for device in devices}
        return [device for device in self.receiving().devices if device.key not in keys]

    def select(self, names: Sequence[str]) -> Selection:
        """Select the devices that names and PCI addresses mean; without any, all that receive."""
        if not names:
            return self.receiving()
        devices: list[Device] = []
        stacks, named = [], set()
        for name in dict.fromkeys(names):
            links = self._links_called(name)
            if not links:
                devices.append(self._passed_through_called(name))
                named.add(devices[-1].key)
            for link in links:
                paths = self.stacks.paths(link)
                devices += [self.device(path[-1]) for path in paths]
                if paths == [(link,)]:
                    named.add(devices[-1].key)
                else:
                    stacks.append(Stack.of(paths, self.stacks.dead_ends(link)))
        unique = {device.key: device for device in devices}
        return Selection(tuple(unique.values()), tuple(stacks), frozenset(named))

    def _links_called(self, name: str) -> list[Link]:
        if link := self.link_named(name):
            return [link]
        address = full_pci_address(name)
        return [link for link in self.links.values() if address and pci_address(link) == address]

    def _passed_through_called(self, name: str) -> Device:
        address = full_pci_address(name)
        if address is None:
            known = (link.name for link in self.links.values())
            hint = suggest(name, known, f"see '{ip('link')}'; use --netns for another namespace")
            raise Failure(f"there is no interface {quoted(name)}", hint)
        if device := self.passed_through(address):
            return device
        raise Failure(
            f"the PCI device {address} has no interface here, and is not bound to vfio-pci",
            f"see '{Command(('lspci', '-k', '-s', address))}'",
        )


def _function(link: Link) -> str | None:
    """Return the sysfs folder that a link shares with the other ports of its hardware."""
    return link.pci_path or link.bus_path


def full_pci_address(text: str) -> str | None:
    """Return a PCI address as sysfs spells it, with its domain; None if it is none."""
    return next(
        (a for a in (text.lower(), f"0000:{text.lower()}") if re.fullmatch(PCI_ADDRESS, a)), None
    )
