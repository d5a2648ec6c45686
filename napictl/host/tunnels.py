"""A tunnel's encapsulation, and the interface that the route to each of its peers uses.

Addresses serve the lookups and end here: no entry holds one, so no snapshot can.
"""

import errno
import re
import socket
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Literal

from pyroute2.netlink.rtnl import RTM_GETLINK
from pyroute2.netlink.rtnl.ifinfmsg import ifinfmsg

from napictl.host import peers
from napictl.host.base import Entry
from napictl.host.links import SKIP_STATISTICS, links
from napictl.host.netlink import ROUTE, LiveNamespace, Netlink, extended
from napictl.host.peers import PeerFlows
from napictl.host.routes import NextHop, OuterFlow, next_hops, routed_address
from napictl.host.sockets import has_udp_port

_LinkRole = Literal["way out", "holds the address", "selects a table", "gone"]
_LOOPBACK = 1
_ENCAP_TYPES = {1: "fou", 2: "gue"}
_GRE_KINDS = ("gre", "gretap", "erspan", "ip6gre", "ip6gretap", "ip6erspan")
_KINDS = ("ipip", "sit", "ip6tnl", *_GRE_KINDS, "vxlan", "geneve")
_VPNS = {"wireguard": peers.wireguard_peers, "ovpn": peers.ovpn_peers}
# Only these are decoded, as pyroute2 has the wrong size for some others.
_ATTRIBUTE = re.compile(
    r"IFLA_[^_]+_(LINK|LOCAL6?|REMOTE6?|FWMARK|PORT|PORT_RANGE|ENCAP_(TYPE|.PORT)|COLLECT_METADATA)"
)

# pyroute2 lacks ERSPAN, the later attributes of GRE over IPv6, and Geneve's port range.
_DATA = ifinfmsg.ifinfo.data_map
_GRE = extended(_DATA["gre"], {6: ("IFLA_GRE_LOCAL", "ipaddr"), 7: ("IFLA_GRE_REMOTE", "ipaddr")})
_GENEVE = extended(
    _DATA["geneve"], {15: ("IFLA_GENEVE_PORT_RANGE", "ports")}, ports=_DATA["vxlan"].port_range
)
ifinfmsg.ifinfo.register_link_kind(module={**dict.fromkeys(_GRE_KINDS, _GRE), "geneve": _GENEVE})


def tunnels(host: LiveNamespace, ifindex: int | None) -> list[Entry]:
    """List the encapsulation and the routes of one tunnel, or of all."""
    found = links(host, ifindex)
    return [_tunnel(host, link) for link in found if link.get("kind") in (*_KINDS, *_VPNS)]


def _tunnel(host: LiveNamespace, link: Entry) -> Entry:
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
    return entry | {"routes": _routes(host, flows, data.get("LINK"))}


def _link_data(route: Netlink, link: Entry) -> Entry:
    """Return a tunnel's attributes by their names without IFLA_<KIND>_, which all kinds share."""
    if link["kind"] in _VPNS:
        return {}
    request = {"index": link["ifindex"], "IFLA_EXT_MASK": SKIP_STATISTICS}
    [reply] = route.request(RTM_GETLINK, ifinfmsg, request)
    slots = reply.get_attr("IFLA_LINKINFO").get_attr("IFLA_INFO_DATA")["attrs"]
    return {name[1]: slot.value for slot in slots if (name := _ATTRIBUTE.fullmatch(slot.name))}


def _encapsulation(data: Entry) -> Entry:
    entry: Entry = {}
    if encap := _ENCAP_TYPES.get(data.get("ENCAP_TYPE", 0)):
        entry["encap-type"] = encap
        entry["encap-sport"], entry["encap-dport"] = data["ENCAP_SPORT"], data["ENCAP_DPORT"]
    if ports := data.get("PORT_RANGE"):
        entry["port-low"], entry["port-high"] = ports["low"], ports["high"]
    if data.get("COLLECT_METADATA"):
        entry["collect-metadata"] = True
    return entry


def _peers(host: LiveNamespace, link: Entry, data: Entry) -> PeerFlows:
    if link["kind"] in _VPNS:
        return _VPNS[link["kind"]](host, link["ifindex"])
    flow = OuterFlow(
        remote=routed_address(data.get("REMOTE") or data.get("REMOTE6")) or "",
        local=routed_address(data.get("LOCAL") or data.get("LOCAL6")),
        device=data.get("LINK") or None,
        mark=data.get("FWMARK"),
        protocol=socket.IPPROTO_UDP if "PORT" in data else None,
        dport=data.get("PORT"),
    )
    if link["kind"] == "vxlan":
        return peers.fdb_peers(host, link["ifindex"], flow)
    return PeerFlows([flow] if flow.remote else [], data.get("PORT"))


def _routes(host: LiveNamespace, flows: list[OuterFlow], bound: int | None) -> list[Entry]:
    """List each distinct next hop of these flows, with the number of peers that take it."""
    route, role_of = host.socket(ROUTE), cache(partial(_link_role, host))
    answers = ((flow.ip_version, hop) for flow in flows for hop in _flow_hops(route, flow, role_of))
    entries: list[Entry] = [
        {"type": hop.type, "ip-version": version, "peers": count}
        | ({"oif": hop.oif} if hop.oif else {})
        for (version, hop), count in Counter(answers).items()
    ]
    if not entries and bound and role_of(bound) == "way out":
        return [{"type": "bound", "oif": bound, "peers": 0}]
    return entries


def _link_role(host: LiveNamespace, ifindex: int) -> _LinkRole:
    """Return what it means for a tunnel to be bound or routed to this link."""
    try:
        kind = links(host, ifindex)[0].get("kind")
    except OSError as error:
        if error.errno == errno.ENODEV:  # an IP tunnel outlives the link that it is bound to
            return "gone"
        raise
    if kind == "dummy" or ifindex == _LOOPBACK:
        return "holds the address"
    return "selects a table" if kind == "vrf" else "way out"


def _flow_hops(
    route: Netlink, flow: OuterFlow, role_of: Callable[[int], _LinkRole], vrfs: tuple[int, ...] = ()
) -> set[NextHop]:
    """Return a flow's next hops, following its routes through VRFs other than `vrfs`."""
    match flow.device and role_of(flow.device):
        case "way out":
            return {NextHop("bound", flow.device)}
        case "gone":
            return {NextHop("unreachable")}
        case "holds the address":
            flow = flow._replace(device=None)
    hops = set()
    for hop in next_hops(route, flow):
        if hop.oif is None or role_of(hop.oif) != "selects a table":
            hops.add(hop)
        elif hop.oif in vrfs:
            hops.add(NextHop("unreachable"))
        else:  # a route that leaks into another table
            hops |= _flow_hops(route, flow._replace(device=hop.oif), role_of, (*vrfs, hop.oif))
    return hops
