"""Tunnels: how they wrap their traffic, and which links it arrives on."""

from typing import NamedTuple

from napictl.core.model import Link
from napictl.host.base import Entry, Host

# Without FOU or GUE these have no ports for a NIC to hash.
IP_KINDS = ("ipip", "sit", "gre", "gretap", "erspan", "ip6tnl", "ip6gre", "ip6gretap", "ip6erspan")
VPN_KINDS = ("wireguard", "ovpn")
TUNNEL_KINDS = (*IP_KINDS, "vxlan", "geneve", *VPN_KINDS)

_HASHES_PORTS = 0x40 | 0x80


class PeerRoute(NamedTuple):
    """A route that some of a tunnel's peers are reached by."""

    type: str  # "bound", "unicast", "local" or "unreachable"
    oif: int | None
    ip_version: int | None
    peers: int


class Tunnel(NamedTuple):
    """A tunnel's link, its encapsulation and the routes to its peers."""

    link: Link
    routes: tuple[PeerRoute, ...] | None
    foreign: bool  # its outer packets belong to another network namespace
    denied: bool  # reading its peers needs a privilege that we lack
    collects_metadata: bool
    encap: str | None  # "fou" or "gue"
    encap_dport: int | None
    fixed_sport: int | None
    recorded: bool  # False if a snapshot has only the link


def read_tunnel(host: Host, link: Link) -> Tunnel:
    """Read the tunnel that a link is."""
    entries = host.netlink("tunnel", link.ifindex)
    entry = entries[0] if entries else {}
    routes, encap = entry.get("routes"), entry.get("encap-type")
    return Tunnel(
        link=link,
        routes=None if routes is None else tuple(map(_route, routes)),
        foreign=entry.get("foreign", link.parent_is_foreign),
        denied=entry.get("denied", False),
        collects_metadata=entry.get("collect-metadata", False),
        encap=encap if encap in ("fou", "gue") else None,
        encap_dport=entry.get("encap-dport"),
        fixed_sport=_fixed_sport(entry),
        recorded=bool(entry),
    )


def _route(entry: Entry) -> PeerRoute:
    kind = entry.get("type", "unicast")
    return PeerRoute(kind, entry.get("oif"), entry.get("ip-version"), entry.get("peers", 1))


def _fixed_sport(entry: Entry) -> int | None:
    """Return the source port of all of a tunnel's packets; None if it varies."""
    # A range leaves out its upper end, and an empty one means the default range.
    low, high = entry.get("port-low", 0), entry.get("port-high", 0)
    return entry.get("encap-sport") or (low if high - low == 1 else None)


def hashes_udp_ports(host: Host, link: Link) -> dict[int, bool]:
    """Map each IP version to whether RSS hashes UDP ports, where the driver tells.

    A driver without RSS may answer 0, which means unknown.
    """
    return {
        version: bool(fields & _HASHES_PORTS)
        for entry in host.netlink("flow-hash", link.ifindex) or []
        for version in (4, 6)
        if (fields := entry.get(f"udp{version}"))
    }
