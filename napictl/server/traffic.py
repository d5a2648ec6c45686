"""Joining sampled flows to the sockets that got them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from socket import IPPROTO_TCP

from napictl.core.sockets import Endpoint, Flow
from napictl.host.base import Host


@dataclass
class Traffic:
    """What one epoll instance got. The counters go by NAPI id, NO_NAPI or LOOPBACK."""

    connections: Counter[int] = field(default_factory=Counter)  # and unconnected UDP sockets
    outgoing: Counter[int] = field(default_factory=Counter)  # those on no port that is served
    packets: Counter[int] = field(default_factory=Counter)
    sampled: int = 0  # sockets that got a packet
    idle: int = 0  # connections that got none
    untraced: int = 0  # flows to its ports that may have been another instance's
    listens: bool = False

    @property
    def napis(self) -> dict[int, int]:
        """The connections by real NAPI."""
        return {napi: count for napi, count in sorted(self.connections.items()) if napi > 0}


@dataclass
class _Port:
    """The listeners or unconnected UDP sockets at one address: several with SO_REUSEPORT."""

    protocol: int
    sockets: int = 0
    flows: list[Flow] = field(default_factory=list)  # those with no known connection
    napis: set[int] = field(default_factory=set)  # of all flows, its connections' included


class Endpoints:
    """The TCP and UDP sockets of one namespace, and the flows that each of them got."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._ports: dict[tuple[int, Endpoint], _Port] = {}
        self._connections: dict[tuple[int, Endpoint, Endpoint], list[Flow]] = {}
        self._inodes: dict[int, _Port | list[Flow]] = {}
        for protocol, inode, local, _ in host.sockets(connected=False):
            port = self._ports.setdefault((protocol, local), _Port(protocol))
            self._inodes[inode] = port
            port.sockets += 1

    def add_connections(self) -> None:
        for protocol, inode, local, remote in self._host.sockets(connected=True):
            self._inodes[inode] = self._connections[protocol, local, remote] = []

    def _port_of(self, flow: Flow) -> _Port | None:
        """In the order of the kernel's own search."""
        address, number = flow.local
        for bound in (address, bytes(len(address)), bytes(16)):
            if port := self._ports.get((flow.protocol, (bound, number))):
                return port
        return None

    def deliver(self, flows: Iterable[Flow]) -> None:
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
        """Add these sockets of an instance, which is `alone` if its process has no other."""
        for found in map(self._inodes.get, inodes):
            if isinstance(found, _Port):
                traffic.listens = True
                _add_port(traffic, found, alone)
            elif found:
                _add(traffic, found, {flow.napi for flow in found})
                if not self._port_of(found[0]):
                    traffic.outgoing.update({flow.napi for flow in found})
            elif found is not None:
                traffic.idle += 1


def _add_port(traffic: Traffic, port: _Port, alone: bool) -> None:
    """A flow may have gone to another socket, or a connection been handed to another thread.

    Whoever got it was fed by the same NAPI, though, if the port's traffic all came from one.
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
