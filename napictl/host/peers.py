"""The peers that a tunnel keeps in a table of its own: VXLAN's FDB, WireGuard's and ovpn's."""

import socket
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

from pyroute2.netlink.generic.wireguard import WG_CMD_GET_DEVICE, wgmsg
from pyroute2.netlink.rtnl import RTM_GETNEIGH
from pyroute2.netlink.rtnl.ifinfmsg import ifinfmsg
from pyroute2.netlink.rtnl.ndmsg import ndmsg

from napictl.host.base import Entry
from napictl.host.netlink import (
    GENERIC,
    ROUTE,
    GenericMessage,
    LiveNamespace,
    Nest,
    attributes_of,
    decode,
    extended,
)
from napictl.host.routes import OuterFlow, nexthop_members, routed_address
from napictl.host.sockets import CLOSE, ESTABLISHED, inet_sockets

_OVPN_PEER_GET = 3
_FdbMessage = extended(ndmsg, {13: ("NDA_NH_ID", "uint32")})


class _OvpnMessage(GenericMessage):
    """A peer in the ovpn family, which pyroute2 lacks."""

    nla_map = ((1, "ifindex", "uint"), (2, "peer", "OvpnPeer"))

    class OvpnPeer(Nest):
        nla_map = (
            (2, "remote-ipv4", "ip4addr"),
            (3, "remote-ipv6", "ip6addr"),
            (4, "scope-id", "uint"),
            (5, "remote-port", "be16"),
            (7, "socket-netnsid", "uint"),
            (10, "local-ipv4", "ip4addr"),
            (11, "local-ipv6", "ip6addr"),
            (12, "local-port", "be16"),
        )


class PeerFlows(NamedTuple):
    """The outer flows to a tunnel's peers, and what is known of its socket's namespace."""

    flows: list[OuterFlow]
    port: int | None = None  # where its UDP socket listens, if only that tells its namespace
    foreign: bool = False  # its socket is in another namespace


def fdb_peers(host: LiveNamespace, ifindex: int, default: OuterFlow) -> PeerFlows:
    """Return the flows to a VXLAN device's remotes, including the one given at its creation."""
    route = host.socket(ROUTE)
    values = {"family": socket.AF_BRIDGE, "index": ifindex}  # the kernel filters by an ifinfmsg
    replies = route.exchange(RTM_GETNEIGH, ifinfmsg, values, dump=True)
    entries = [decode(_FdbMessage, reply) for reply in replies]
    flows = [
        default._replace(
            remote=routed_address(entry.get_attr("NDA_DST")) or "",
            device=entry.get_attr("NDA_IFINDEX", default.device),
            dport=entry.get_attr("NDA_PORT", default.dport),
        )
        for entry in entries
    ]
    groups = {entry.get_attr("NDA_NH_ID") for entry in entries} - {None}
    hops = (hop for group in groups for hop in nexthop_members(route, group))
    flows += [default._replace(remote=routed_address(hop.get("gateway")) or "") for hop in hops]
    return PeerFlows([flow for flow in dict.fromkeys(flows) if flow.remote])


def wireguard_peers(host: LiveNamespace, ifindex: int) -> PeerFlows:
    """Return the flows to a WireGuard device's endpoints.

    The dump also carries private and preshared keys. They are never read, so pyroute2 never decodes
    them.
    """
    generic, values = host.socket(GENERIC), {"WGDEVICE_A_IFINDEX": ifindex}
    parts = list(generic.call("wireguard", WG_CMD_GET_DEVICE, wgmsg, values, dump=True))
    port, mark = parts[0].get_attr("WGDEVICE_A_LISTEN_PORT"), parts[0].get_attr("WGDEVICE_A_FWMARK")
    peers = (peer for part in parts for peer in part.get_attr("WGDEVICE_A_PEERS", []))
    endpoints = filter(None, (peer.get_attr("WGPEER_A_ENDPOINT") for peer in peers))
    flows = [
        OuterFlow(
            to["addr"], None, _scope(to), mark, socket.IPPROTO_UDP, sport=port, dport=to["port"]
        )
        for to in endpoints
    ]
    return PeerFlows(flows, port)


def _scope(endpoint: Any) -> int | None:
    """Return an endpoint's IPv6 scope, which is in host order but which pyroute2 swaps."""
    return socket.htonl(dict(endpoint).get("scope_id", 0)) or None


def ovpn_peers(host: LiveNamespace, ifindex: int) -> PeerFlows:
    """Return the flows to an ovpn device's peers."""
    generic, values = host.socket(GENERIC), {"ifindex": ifindex}
    replies = generic.call("ovpn", _OVPN_PEER_GET, _OvpnMessage, values, dump=True)
    peers = [attributes_of(reply.get_attr("peer")) for reply in replies]
    if any("socket-netnsid" in peer for peer in peers):
        return PeerFlows([], foreign=True)
    sockets = cache(partial(flows_by_port, host))
    return PeerFlows(
        list(dict.fromkeys(flow for peer in peers for flow in _ovpn_flows(peer, sockets)))
    )


def flows_by_port(host: LiveNamespace, protocol: int) -> Mapping[int, list[OuterFlow]]:
    """Map local ports to their UDP sockets or TCP connections; `remote` is empty if unconnected."""
    states = [ESTABLISHED] if protocol == socket.IPPROTO_TCP else [ESTABLISHED, CLOSE]
    flows = defaultdict(list)
    with suppress(FileNotFoundError):  # the kernel has no diag module for this protocol
        for own in inet_sockets(host, protocol, states):
            ends = routed_address(own.remote) or "", routed_address(own.local)
            mark = own.attribute("mark")
            flow = OuterFlow(*ends, own.device, mark, protocol, own.local_port, own.remote_port)
            flows[own.local_port].append(flow)
    return flows


def _ovpn_flows(
    peer: Entry, sockets: Callable[[int], Mapping[int, list[OuterFlow]]]
) -> Iterator[OuterFlow]:
    """Yield the flows to one ovpn peer, completed from the sockets on its local port.

    Only OpenVPN's socket knows its mark and its bound device, and over TCP the peer's address.
    """
    port = peer["local-port"]
    remote = routed_address(peer.get("remote-ipv4") or peer.get("remote-ipv6"))
    if remote is None:
        yield from sockets(socket.IPPROTO_TCP).get(port, [])
        return
    local = routed_address(peer.get("local-ipv4") or peer.get("local-ipv6"))
    on_port = sockets(socket.IPPROTO_UDP).get(port, [])
    fitting = [own for own in on_port if not local or own.local in (local, None)]
    for own in fitting or [OuterFlow("", protocol=socket.IPPROTO_UDP, sport=port)]:
        yield own._replace(
            remote=remote,
            local=local or own.local,
            device=peer.get("scope-id") or own.device,
            dport=peer.get("remote-port"),
        )
