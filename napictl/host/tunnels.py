"""A tunnel's encapsulation, and the interface that the route to each of its peers uses.

Addresses serve the lookups and end here: no entry holds one, so no snapshot can.
"""

import errno
import socket
import struct
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Literal

from napictl.host import peers
from napictl.host.base import Entry
from napictl.host.links import GET_LINK, LINK_HEADER, SKIP_STATISTICS, links
from napictl.host.live import LiveHost
from napictl.host.netlink import ROUTE, Attributes, Message, Netlink
from napictl.host.peers import Peers
from napictl.host.routes import Flow, Route, look_up
from napictl.host.sockets import address, has_udp_port

_Role = Literal["way out", "holds the address", "selects a table", "gone"]
_LOOPBACK = 1
_ENCAP_TYPES = {1: "fou", 2: "gue"}


def _layout(data: Attributes) -> Message:
    return Message({18: ("linkinfo", {2: ("data", data)}), 29: ("ext-mask", "uint")}, LINK_HEADER)


_IP = _layout(
    {1: ("link", "uint"), 2: ("local", "bytes"), 3: ("remote", "bytes"), 20: ("fwmark", "uint")}
    | {15: ("encap-type", "uint"), 17: ("encap-sport", "be16"), 18: ("encap-dport", "be16")}
    | {19: ("metadata", "bytes")}
)
_GRE = _layout(
    {1: ("link", "uint"), 6: ("local", "bytes"), 7: ("remote", "bytes"), 20: ("fwmark", "uint")}
    | {14: ("encap-type", "uint"), 16: ("encap-sport", "be16"), 17: ("encap-dport", "be16")}
    | {18: ("metadata", "bytes")}
)
_VXLAN = _layout(
    {3: ("link", "uint"), 4: ("local", "bytes"), 17: ("local6", "bytes"), 15: ("port", "be16")}
    | {10: ("port-range", "bytes"), 25: ("metadata", "bytes")}
)
_GENEVE = _layout(
    {2: ("remote", "bytes"), 7: ("remote6", "bytes"), 5: ("port", "be16")}
    | {15: ("port-range", "bytes"), 6: ("metadata", "bytes")}
)
_LAYOUTS = {
    **dict.fromkeys(("ipip", "sit", "ip6tnl"), _IP),
    **dict.fromkeys(("gre", "gretap", "erspan", "ip6gre", "ip6gretap", "ip6erspan"), _GRE),
    "vxlan": _VXLAN,
    "geneve": _GENEVE,
}
_VPNS = {"wireguard": peers.wireguard_peers, "ovpn": peers.ovpn_peers}


def tunnels(host: LiveHost, ifindex: int | None) -> list[Entry]:
    found = links(host.socket(ROUTE), ifindex)
    return [_tunnel(host, link) for link in found if link.get("kind") in (*_LAYOUTS, *_VPNS)]


def _tunnel(host: LiveHost, link: Entry) -> Entry:
    data = _link_data(host.socket(ROUTE), link)
    entry = {"ifindex": link["ifindex"], **_encapsulation(data)}
    if "link-netnsid" in link:
        return entry | {"foreign": True}
    try:
        flows, port, foreign = _peers(host, link, data)
    except PermissionError:
        return entry | {"denied": True}
    # WireGuard and Geneve keep their socket where they were created, and don't say where.
    if foreign or (port and link["up"] and not has_udp_port(host, port)):
        return entry | {"foreign": True}
    return entry | {"routes": _routes(host.socket(ROUTE), flows, data.get("link"))}


def _link_data(route: Netlink, link: Entry) -> Entry:
    if link["kind"] not in _LAYOUTS:
        return {}
    request = {"index": link["ifindex"], "ext-mask": SKIP_STATISTICS}
    [reply] = route.request(GET_LINK, _LAYOUTS[link["kind"]], request)
    return dict(reply["linkinfo"].get("data", {}))


def _encapsulation(data: Entry) -> Entry:
    entry: Entry = {}
    if encap := _ENCAP_TYPES.get(data.get("encap-type", 0)):
        entry = {"encap-type": encap, **{key: data[key] for key in ("encap-sport", "encap-dport")}}
    if "port-range" in data:
        entry["port-low"], entry["port-high"] = struct.unpack(">HH", data["port-range"])
    if data.get("metadata", b"\0") != b"\0":  # an empty flag, or for VXLAN a byte
        entry["collect-metadata"] = True
    return entry


def _peers(host: LiveHost, link: Entry, data: Entry) -> Peers:
    if link["kind"] in _VPNS:
        return _VPNS[link["kind"]](host, link["ifindex"])
    flow = Flow(
        remote=address(data.get("remote") or data.get("remote6")) or b"",
        local=address(data.get("local") or data.get("local6")),
        device=data.get("link") or None,
        mark=data.get("fwmark"),
        protocol=socket.IPPROTO_UDP if "port" in data else None,
        dport=data.get("port"),
    )
    if link["kind"] == "vxlan":
        return peers.fdb_peers(host, link["ifindex"], flow)
    return Peers([flow] if flow.remote else [], data.get("port"))


def _routes(route: Netlink, flows: list[Flow], bound: int | None) -> list[Entry]:
    """One entry for each distinct answer, with the number of peers that got it."""
    role_of = cache(partial(_role, route))
    answers = ((flow.ip_version, way) for flow in flows for way in _ways(route, flow, role_of))
    entries: list[Entry] = [
        {"type": way.type, "ip-version": version, "peers": count}
        | ({"oif": way.oif} if way.oif else {})
        for (version, way), count in Counter(answers).items()
    ]
    if not entries and bound and role_of(bound) == "way out":
        return [{"type": "bound", "oif": bound, "peers": 0}]
    return entries


def _role(route: Netlink, ifindex: int) -> _Role:
    """What it means for a tunnel to be bound or routed to this link."""
    try:
        kind = links(route, ifindex)[0].get("kind")
    except OSError as error:
        if error.errno == errno.ENODEV:  # an IP tunnel outlives the link that it is bound to
            return "gone"
        raise
    if kind == "dummy" or ifindex == _LOOPBACK:
        return "holds the address"
    return "selects a table" if kind == "vrf" else "way out"


def _ways(
    route: Netlink, flow: Flow, role_of: Callable[[int], _Role], vrfs: tuple[int, ...] = ()
) -> set[Route]:
    match flow.device and role_of(flow.device):
        case "way out":
            return {Route("bound", flow.device)}
        case "gone":
            return {Route("unreachable")}
        case "holds the address":
            flow = flow._replace(device=None)
    if len(flow.local or flow.remote) != len(flow.remote):
        flow = flow._replace(local=None)
    ways = set()
    for way in look_up(route, flow):
        if way.oif is None or role_of(way.oif) != "selects a table":
            ways.add(way)
        elif way.oif in vrfs:
            ways.add(Route("unreachable"))
        else:  # a route that leaks into another table
            ways |= _ways(route, flow._replace(device=way.oif), role_of, (*vrfs, way.oif))
    return ways
