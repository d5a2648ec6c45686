"""The host at one moment. Each part is read when first needed, and only once."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from napictl.discover import passthrough
from napictl.discover.cpus import read_cpus
from napictl.discover.devices import read_device
from napictl.discover.irqs import IrqReader
from napictl.discover.links import PCI_ADDRESS, pci_address, read_links
from napictl.discover.stacks import Stacks
from napictl.errors import Failure, quoted, suggest
from napictl.host.base import Entry, Host
from napictl.model import App, Cpus, Device, Kernel, Link, Stack, Subject
from napictl.settings import NAPI_SETTINGS, THREADED

APP_KEYS = ("unit:", "pid:")


class Selection(NamedTuple):
    devices: tuple[Device, ...]
    stacks: tuple[Stack, ...] = ()  # the names that stood for other devices
    named: frozenset[str] = frozenset()  # keys of the devices that were named themselves


class Survey:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.irqs = IrqReader(host)
        self._devices: dict[int, Device] = {}
        self._apps: dict[str, App] = {}

    @cached_property
    def links(self) -> dict[int, Link]:
        return read_links(self.host)

    @cached_property
    def stacks(self) -> Stacks:
        return Stacks(self.host, self.links)

    @cached_property
    def cpus(self) -> Cpus:
        return read_cpus(self.host)

    @cached_property
    def services(self) -> list[Entry]:
        return self.host.services() or []

    @cached_property
    def kernel(self) -> Kernel:
        policy = self.host.netlink("napi-set-policy")
        if policy:
            limits = {entry["name"]: entry.get("max", 0) for entry in policy}
            busy_poll = limits.get(THREADED.name, 0) >= THREADED.to_kernel("busy-poll")
            return Kernel(True, frozenset(limits), busy_poll)
        # Without a policy to read, what napi-get reports is what napi-set takes.
        napis = self.host.netlink("napi")
        reported = frozenset(s.name for s in NAPI_SETTINGS for n in napis or [] if s.name in n)
        return Kernel(napis is not None, reported, None if THREADED.name in reported else False)

    def device(self, link: Link) -> Device:
        if link.ifindex not in self._devices:
            device = read_device(self.host, link, self.kernel, self.irqs)
            if renamed := self._renamed(link):
                device = read_device(self.host, renamed, self.kernel, self.irqs)
            self._devices[link.ifindex] = device
        return self._devices[link.ifindex]

    def _renamed(self, link: Link) -> Link | None:
        """The link under its new name, if its sysfs folder moved while we read it."""
        if link.path and self.host.read_int(f"{link.path}/ifindex") == link.ifindex:
            return None
        if [entry["name"] for entry in self.host.netlink("link", link.ifindex) or []] == [
            link.name
        ]:
            return None
        return read_links(self.host).get(link.ifindex)

    def passed_through(self, address: str) -> Device | None:
        return passthrough.read_passed_through(self.host, address, self.kernel, self.irqs)

    def app(self, key: str) -> App:
        from napictl.discover.apps import read_app

        if key not in self._apps:
            self._apps[key] = read_app(self.host, key)
        return self._apps[key]

    def subject(self, key: str) -> Subject | None:
        """What a key in the journal stands for now; None if that is gone."""
        if key.startswith(APP_KEYS):
            return self.app(key)
        if key.startswith(passthrough.KEY_PREFIX):
            return self.passed_through(key.removeprefix(passthrough.KEY_PREFIX))
        link = self._links_by_key.get(key)
        return link and self.device(link)

    def covers(self, key: str) -> bool:
        """Whether a key may belong to this network namespace."""
        return not key.startswith("link:") or key.startswith(f"link:{self.host.namespace}:")

    def has_ended(self, key: str) -> bool:
        """Whether a key can never stand for anything again, unlike a NIC's or a unit's."""
        if key.startswith("pid:"):
            return self.host.mode(f"/proc/{key.split(':')[1]}") is None
        return key.startswith("link:") and self.covers(key) and key not in self._links_by_key

    @cached_property
    def _links_by_key(self) -> dict[str, Link]:
        return {link.key: link for link in self.links.values()}

    def link_named(self, name: str) -> Link | None:
        return next((k for k in self.links.values() if name == k.name or name in k.altnames), None)

    def receiving_links(self) -> list[Link]:
        """Every link that has a NAPI or, where the kernel doesn't say, may have one."""
        if self.kernel.lists_napis:
            indexes = {entry["ifindex"] for entry in self.host.netlink("napi") or []}
            return [link for link in self.links.values() if link.ifindex in indexes]
        return [link for link in self.links.values() if link.bus_path or link.kind == "veth"]

    def receiving(self) -> Selection:
        return Selection(tuple(self.device(link) for link in self.receiving_links()))

    def select(self, names: Sequence[str]) -> Selection:
        """The devices that names and PCI addresses stand for; without any, all that receive."""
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
            hint = suggest(name, known, "see 'ip link'; use --netns for another namespace")
            raise Failure(f"there is no interface {quoted(name)}", hint)
        if device := self.passed_through(address):
            return device
        raise Failure(
            f"the PCI device {address} has no interface here, and is not bound to vfio-pci",
            f"see 'lspci -k -s {address}'",
        )


def full_pci_address(text: str) -> str | None:
    """The address as sysfs spells it; lspci leaves out the domain."""
    return next(
        (a for a in (text.lower(), f"0000:{text.lower()}") if re.fullmatch(PCI_ADDRESS, a)), None
    )
