"""The peers that a tunnel keeps in a table of its own: VXLAN's FDB, WireGuard's and ovpn's."""

import socket
import struct
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

from napictl.host.base import Entry
from napictl.host.links import LINK_HEADER
from napictl.host.live import LiveHost
from napictl.host.netlink import GENERIC, ROUTE, Message
from napictl.host.routes import Flow, nexthops
from napictl.host.sockets import address, flows_by_port


class Asymmetric(Message):
    """A request whose replies have a layout of their own."""

    def __init__(self, fields: tuple[tuple[str, str], ...], reply: Message) -> None:
        super().__init__({}, fields)
        self._reply = reply

    def decode(self, data: bytes) -> Entry:
        return self._reply.decode(data)


_GET_NEIGHBOUR, _AF_BRIDGE = 30, 7
_FDB = Asymmetric(
    LINK_HEADER,
    Message(
        {1: ("dst", "bytes"), 6: ("port", "be16"), 8: ("via", "uint"), 13: ("nh-id", "uint")},
        (("family", "I"), ("ifindex", "i"), ("state", "I")),
    ),
)

# The dump carries private and preshared keys. They are not listed here, and so never decoded.
_WIREGUARD_GET_DEVICE = 0
_WIREGUARD = Message(
    {
        1: ("ifindex", "uint"),
        6: ("listen-port", "uint"),
        7: ("fwmark", "uint"),
        8: ("peers", {0: ("peer[]", {4: ("endpoint", "bytes")})}),
    }
)

_OVPN_PEER_GET = 3
_OVPN_PEER = {
    2: ("remote-ipv4", "bytes"),
    3: ("remote-ipv6", "bytes"),
    4: ("scope-id", "uint"),
    5: ("remote-port", "be16"),
    7: ("socket-netnsid", "uint"),
    10: ("local-ipv4", "bytes"),
    11: ("local-ipv6", "bytes"),
    12: ("local-port", "be16"),
}
_OVPN = Message({1: ("ifindex", "uint"), 2: ("peer", _OVPN_PEER)})


class Peers(NamedTuple):
    flows: list[Flow]
    port: int | None = None  # where its UDP socket listens, if only that tells its namespace
    foreign: bool = False


def fdb_peers(host: LiveHost, ifindex: int, default: Flow) -> Peers:
    """The remotes of a VXLAN device. The one given at its creation is among them."""
    route = host.socket(ROUTE)
    entries = route.dump(_GET_NEIGHBOUR, _FDB, {"family": _AF_BRIDGE, "index": ifindex})
    groups = {entry["nh-id"] for entry in entries if "nh-id" in entry}
    entries += [{"dst": hop.get("gateway")} for group in groups for hop in nexthops(route, group)]
    flows = (
        default._replace(
            remote=remote,
            device=entry.get("via", default.device),
            dport=entry.get("port", default.dport),
        )
        for entry in entries
        if (remote := address(entry.get("dst")))
    )
    return Peers(list(dict.fromkeys(flows)))


def wireguard_peers(host: LiveHost, ifindex: int) -> Peers:
    request = {"ifindex": ifindex}
    parts = host.socket(GENERIC).call_dump("wireguard", _WIREGUARD_GET_DEVICE, _WIREGUARD, request)
    port, mark = parts[0].get("listen-port"), parts[0].get("fwmark")
    peers = (peer for part in parts for peer in part.get("peers", {}).get("peer", []))
    flows = [_endpoint(peer["endpoint"]) for peer in peers if "endpoint" in peer]
    return Peers([flow._replace(mark=mark, sport=port) for flow in flows], port)


def _endpoint(sockaddr: bytes) -> Flow:
    if struct.unpack_from("H", sockaddr)[0] == socket.AF_INET:
        remote, scope = sockaddr[4:8], 0
    else:
        remote, scope = struct.unpack_from("16sI", sockaddr, 8)
    port = int.from_bytes(sockaddr[2:4], "big")
    return Flow(remote, device=scope or None, protocol=socket.IPPROTO_UDP, dport=port)


def ovpn_peers(host: LiveHost, ifindex: int) -> Peers:
    replies = host.socket(GENERIC).call_dump("ovpn", _OVPN_PEER_GET, _OVPN, {"ifindex": ifindex})
    peers = [reply["peer"] for reply in replies]
    if any("socket-netnsid" in peer for peer in peers):
        return Peers([], foreign=True)
    sockets = cache(partial(flows_by_port, host))
    return Peers(list(dict.fromkeys(flow for peer in peers for flow in _ovpn_flows(peer, sockets))))


def _ovpn_flows(peer: Entry, sockets: Callable[[int], Mapping[int, list[Flow]]]) -> Iterator[Flow]:
    """Only OpenVPN's socket knows its mark and its bound device, and over TCP the peer."""
    port = peer["local-port"]
    remote = address(peer.get("remote-ipv4") or peer.get("remote-ipv6"))
    if remote is None:
        yield from sockets(socket.IPPROTO_TCP).get(port, [])
        return
    local = address(peer.get("local-ipv4") or peer.get("local-ipv6"))
    on_port = sockets(socket.IPPROTO_UDP).get(port, [])
    fitting = [own for own in on_port if not local or own.local in (local, None)]
    for own in fitting or [Flow(b"", protocol=socket.IPPROTO_UDP, sport=port)]:
        yield own._replace(
            remote=remote,
            local=local or own.local,
            device=peer.get("scope-id") or own.device,
            dport=peer.get("remote-port"),
        )
