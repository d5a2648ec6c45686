"""From a bond, VLAN, bridge or tunnel down to the ports that receive its traffic."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping

from napictl.errors import Failure
from napictl.host.base import Host
from napictl.model import Link

# For other kinds, IFLA_LINK means something else: a veth's is its peer.
_ABOVE_PARENT = ("vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec", "dsa")
_ABOVE_MEMBERS = ("bond", "team", "bridge", "vrf", "openvswitch")


class NoPorts(Failure):
    """The stack leads to no NIC at present, though it may later."""


class Stacks:
    def __init__(self, host: Host, links: Mapping[int, Link]) -> None:
        self._host = host
        self._links = links
        self._by_name = {link.name: link for link in links.values()}
        self._members = defaultdict(list)
        for link in links.values():
            self._members[link.master].append(link)

    def paths(self, top: Link) -> list[tuple[Link, ...]]:
        """One path to each port; a NIC is its own port."""
        paths: list[tuple[Link, ...]] = []
        seen = set()
        waiting: list[tuple[Link, ...]] = [(top,)]
        while waiting:
            path = waiting.pop()
            if path[-1].ifindex in seen:
                continue
            seen.add(path[-1].ifindex)
            if lowers := self.lowers(path[-1]):
                waiting += [(*path, lower) for lower in reversed(lowers)]
            elif not self.is_virtual_stack(path[-1]):
                paths.append(path)
        if not paths:
            raise NoPorts(f"{top.name} has no port beneath it", "attach a NIC to it first")
        return paths

    def is_virtual_stack(self, link: Link) -> bool:
        """Whether it only ever passes on what the devices beneath it receive."""
        if link.kind in _ABOVE_PARENT + _ABOVE_MEMBERS:
            return True
        return not link.bus_path and bool(self._attached(link))

    def lowers(self, link: Link) -> list[Link]:
        if link.kind in _ABOVE_PARENT and link.parent_is_foreign:
            raise Failure(
                f"the device beneath {link.name} is in another network namespace",
                "name that device, with --netns if its namespace has a name",
            )
        return self._attached(link)

    def _attached(self, link: Link) -> list[Link]:
        found = {member.ifindex for member in self._members[link.ifindex]}
        if link.kind in _ABOVE_PARENT and link.parent and link.parent in self._links:
            found.add(link.parent)
        for entry in self._host.listdir(link.path) if link.path else []:
            if entry.startswith("lower_"):
                target = self._host.readlink(f"{link.path}/{entry}") or entry.removeprefix("lower_")
                if lower := self._by_name.get(posixpath.basename(target)):
                    found.add(lower.ifindex)
        return [self._links[ifindex] for ifindex in sorted(found)]
