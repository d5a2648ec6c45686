"""Joining sampled flows to the sockets that got them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from socket import IPPROTO_TCP

from napictl.core.sockets import Endpoint, Flow
from napictl.host.base import Host
from napictl.server.model import Traffic


@dataclass
class _Bound:
    """The listeners or unconnected UDP sockets at one address: several with SO_REUSEPORT."""

    protocol: int
    sockets: int = 0
    flows: list[Flow] = field(default_factory=list)  # those with no known connection
    napis: set[int] = field(default_factory=set)  # of all flows, its connections' included


class Endpoints:
    """The TCP and UDP sockets of one namespace, and the flows that each of them got."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._ports: dict[tuple[int, Endpoint], _Bound] = {}
        self._connections: dict[tuple[int, Endpoint, Endpoint], list[Flow]] = {}
        self._inodes: dict[int, _Bound | list[Flow]] = {}
        for protocol, inode, local, _ in host.sockets(connected=False):
            port = self._ports.setdefault((protocol, local), _Bound(protocol))
            self._inodes[inode] = port
            port.sockets += 1

    def add_connections(self) -> None:
        """List the connections that are open now."""
        for protocol, inode, local, remote in self._host.sockets(connected=True):
            self._inodes[inode] = self._connections[protocol, local, remote] = []

    def _port_of(self, flow: Flow) -> _Bound | None:
        """Find the sockets at a flow's destination, in the order of the kernel's own search."""
        address, number = flow.local
        for bound in (address, bytes(len(address)), bytes(16)):
            if port := self._ports.get((flow.protocol, (bound, number))):
                return port
        return None

    def deliver(self, flows: Iterable[Flow]) -> None:
        """Give each sampled flow to its connection, or else to the sockets at its port."""
        ours = cache(self._host.is_local)  # the rest is being forwarded
        for flow in flows:
            connection = self._connections.get((flow.protocol, flow.local, flow.remote))
            if connection is not None:
                connection.append(flow)
            if (port := self._port_of(flow)) and ours(flow.local[0]):
                port.napis.add(flow.napi)
                if connection is None:
                    port.flows.append(flow)

    def tally(self, traffic: Traffic, inodes: Iterable[int], alone: bool) -> None:
        """Add what these sockets got to an instance, which is `alone` in its process or not."""
        for found in map(self._inodes.get, inodes):
            if isinstance(found, _Bound):
                traffic.listens = True
                _add_port(traffic, found, alone)
            elif found:
                _add(traffic, found, {flow.napi for flow in found})
                if not self._port_of(found[0]):
                    traffic.outgoing.update({flow.napi for flow in found})
            elif found is not None:
                traffic.idle += 1


def _add_port(traffic: Traffic, port: _Bound, alone: bool) -> None:
    """Add the flows to a port that belong to no known connection, or count them as untraced.

    A flow may have gone to another socket, or a connection been handed to another thread.
    Whoever got it was fed by the same NAPI, though, if all of the port's traffic came from one.
    """
    tcp, napis = port.protocol == IPPROTO_TCP, [flow.napi for flow in port.flows]
    if len(port.napis) > 1 and (port.sockets > 1 or (tcp and not alone)):
        traffic.untraced += len(port.flows)
    elif port.flows:
        _add(traffic, port.flows, napis if tcp else set(napis))


def _add(traffic: Traffic, flows: list[Flow], connections: Iterable[int]) -> None:
    traffic.sampled += 1
    for napi in connections:
        traffic.connections[napi] += 1
    for flow in flows:
        traffic.packets[flow.napi] += flow.packets
