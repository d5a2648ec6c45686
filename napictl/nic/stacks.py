"""From a bond, VLAN, bridge or tunnel down to the ports that receive its traffic."""

import posixpath
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

from napictl.core.changes import grouped
from napictl.core.commands import ip_link_set
from napictl.core.errors import Failure
from napictl.core.model import Link
from napictl.host.base import Host
from napictl.nic.tunnels import TUNNEL_KINDS, Tunnel, read_tunnel

# For other kinds, IFLA_LINK means something else: a veth's is its peer.
_ABOVE_PARENT = ("vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec", "dsa")
_ABOVE_MEMBERS = ("bond", "team", "bridge", "vrf", "openvswitch")
# Only their socket tells which namespace they use, and they have none while down.
_PLACED_BY_SOCKET = ("wireguard", "geneve")
_NAME_THE_NIC = "name the NIC that its traffic arrives on"


class NoPorts(Failure):
    """The stack leads to no NIC at present, though it may later."""


class StackWalk(NamedTuple):
    """All that was found beneath one link."""

    paths: list[tuple[Link, ...]]
    dead_ends: list[Failure]
    visited: list[Link]


class Stacks:
    """Finds the links beneath each of a host's links."""

    def __init__(self, host: Host, links: Mapping[int, Link]) -> None:
        self._host = host
        self._links = links
        self._by_name = {link.name: link for link in links.values()}
        self._members = grouped(links.values(), lambda link: link.master)
        self.tunnel = cache(partial(read_tunnel, host))

    def paths(self, top: Link) -> list[tuple[Link, ...]]:
        """List one path to each port; a NIC is its own port. Raises Failure if there is none."""
        paths, dead_ends, _ = self.walk(top)
        if paths:
            return paths
        if dead_ends:  # while one of them may come to life, so may the stack
            raise max(dead_ends, key=lambda error: isinstance(error, NoPorts))
        raise NoPorts(f"{top.name} has no port beneath it", "attach a NIC to it first")

    def dead_ends(self, top: Link) -> tuple[str, ...]:
        """List the reasons why some of a stack's traffic may arrive on none of its paths."""
        return tuple(error.message for error in self.walk(top).dead_ends)

    def walk(self, top: Link) -> StackWalk:
        """Visit every link beneath this one, once."""
        paths, visited = [], {}
        dead_ends: list[Failure] = []
        waiting: list[tuple[Link, ...]] = [(top,)]
        while waiting:
            path = waiting.pop()
            link = path[-1]
            if link.ifindex in visited:
                dead_ends += _loops(path)
                continue
            visited[link.ifindex] = link
            try:
                lowers = self.lowers(link)
            except Failure as error:
                dead_ends.append(error)
                continue
            if link.kind in TUNNEL_KINDS:
                dead_ends += _lost_peers(self.tunnel(link))
            if lowers:
                waiting += [(*path, lower) for lower in reversed(lowers)]
            elif not self.is_virtual_stack(link):
                paths.append(path)
        return StackWalk(paths, dead_ends, list(visited.values()))

    def is_virtual_stack(self, link: Link) -> bool:
        """True if a link only ever passes on what the devices beneath it receive."""
        if link.kind in _ABOVE_PARENT + _ABOVE_MEMBERS + TUNNEL_KINDS:
            return True
        return not link.bus_path and bool(self._attached(link))

    def lowers(self, link: Link) -> list[Link]:
        """List the links directly beneath one. Raises Failure if they cannot be known."""
        if link.kind in TUNNEL_KINDS:
            return self._beneath_tunnel(self.tunnel(link))
        if link.kind in _ABOVE_PARENT and link.parent_is_foreign:
            raise _elsewhere(link)
        return self._attached(link)

    def _beneath_tunnel(self, tunnel: Tunnel) -> list[Link]:
        link = tunnel.link
        if tunnel.foreign:
            raise _elsewhere(link)
        if tunnel.denied:
            raise Failure(f"no permission to list the peers of {link.name}", "run napictl as root")
        if tunnel.routes is None:
            return self._bound(link)
        if tunnel.routes and link.kind in _PLACED_BY_SOCKET and link.up is False:
            raise NoPorts(
                f"{link.name} is down, so the network namespace that it uses is unknown",
                f"run '{ip_link_set(link.name, 'up')}' first",
            )
        if oifs := {route.oif for route in tunnel.routes if route.oif and route.oif in self._links}:
            return [self._links[ifindex] for ifindex in sorted(oifs)]
        raise next(_lost_peers(tunnel), _no_peer(tunnel))

    def _bound(self, link: Link) -> list[Link]:
        """List the link that a tunnel is bound to, which a snapshot without routes still tells."""
        parent = self._links.get(link.parent or 0)
        bound = [parent] if parent and parent is not link else self._attached(link)
        if not bound or bound[0].kind == "vrf":
            raise Failure(f"the routes to the peers of {link.name} are unknown", _NAME_THE_NIC)
        return bound

    def _attached(self, link: Link) -> list[Link]:
        """List a link's members, its parent and the lower links that sysfs gives."""
        found = {member.ifindex for member in self._members[link.ifindex]}
        if link.kind in _ABOVE_PARENT and link.parent and link.parent in self._links:
            found.add(link.parent)
        for entry in self._host.listdir(link.path) if link.path else []:
            if entry.startswith("lower_"):
                target = self._host.readlink(f"{link.path}/{entry}") or entry.removeprefix("lower_")
                if lower := self._by_name.get(posixpath.basename(target)):
                    found.add(lower.ifindex)
        return [self._links[ifindex] for ifindex in sorted(found)]


def _elsewhere(link: Link) -> Failure:
    return Failure(
        f"the device beneath {link.name} is in another network namespace",
        "name that device, with --netns if its namespace has a name",
    )


def _loops(path: tuple[Link, ...]) -> Iterator[Failure]:
    """List the error for a path that leads back into a tunnel.

    A tunnel may be routed through the bridge that holds it, as the other ports then carry it.
    """
    circle = path[path.index(path[-1]) :]
    kinds = {link.kind for link in circle}
    if len(circle) > 1 and kinds & set(TUNNEL_KINDS) and not kinds & set(_ABOVE_MEMBERS):
        yield Failure(
            f"the route to a peer leads back into the tunnel "
            f"({' -> '.join(link.name for link in circle)})",
            "add a route to the peer through a NIC, or a fwmark and a rule that exempts it",
        )


def _lost_peers(tunnel: Tunnel) -> Iterator[Failure]:
    """List the errors for a tunnel's peers that no NIC reaches."""
    name, routes = tunnel.link.name, tunnel.routes or ()
    if count := sum(route.peers for route in routes if route.type == "unreachable"):
        peers = "its peer" if count == len(routes) == 1 else f"{count} of its peers"
        hint = f"add the route and any local address that the tunnel needs, or {_NAME_THE_NIC}"
        yield NoPorts(f"{name} has no route to {peers}", hint)
    if any(route.type == "local" for route in routes):
        hint = "no NIC carries that traffic; check the tunnel's remote address"
        yield Failure(f"{name} has a peer within this host", hint)


def _no_peer(tunnel: Tunnel) -> Failure:
    """Return the reason why a tunnel leads to no NIC at all."""
    name, kind = tunnel.link.name, tunnel.link.kind
    if tunnel.routes:
        return NoPorts(f"the device beneath {name} has just changed", "run the command again")
    if tunnel.collects_metadata:
        # Of these, only VXLAN can list peers: a control plane may yet fill its FDB.
        error = NoPorts if kind == "vxlan" else Failure
        return error(f"{name} is told its peer for each packet ('external')", _NAME_THE_NIC)
    if kind in ("wireguard", "ovpn"):
        what = "peer with an endpoint" if kind == "wireguard" else "peer"
        return NoPorts(f"{name} has no {what} yet", f"wait for one, or {_NAME_THE_NIC}")
    return NoPorts(
        f"{name} has no remote address and is bound to no NIC", f"give it one, or {_NAME_THE_NIC}"
    )
