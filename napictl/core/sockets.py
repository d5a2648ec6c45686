"""Sockets, and the flows of packets that reach them. Addresses are bytes, as in a packet."""

from typing import NamedTuple

from napictl.core.model import Descriptor

Endpoint = tuple[bytes, int]  # an address, in which IPv4 is never mapped, and a port
NO_NAPI, LOOPBACK = 0, -1  # stand in for the NAPI id of a packet that has none
_LOOPBACK6 = bytes(15) + b"\1"


class Listener(NamedTuple):
    """The sockets that serve one address and port: several with SO_REUSEPORT."""

    protocol: str  # "tcp" or "udp"
    address: bytes  # as in a packet; zeros for any
    port: int
    device: int | None  # the ifindex that it is bound to
    dual: bool  # IPv6's wildcard, taking IPv4 too
    inodes: tuple[int, ...]  # ascending

    def __str__(self) -> str:
        return f"{self.protocol.upper()} port {self.port}"

    @property
    def is_loopback(self) -> bool:
        """True if only local clients can reach it."""
        return self.address[0] == 127 if len(self.address) == 4 else self.address == _LOOPBACK6

    def takes(self, address: bytes) -> bool:
        """True if it accepts packets that are sent to this address."""
        return self.dual or self.address in (address, bytes(len(address)))


class HeldListener(NamedTuple):
    """A TCP listener that remote clients can reach, and the sockets of it that an app holds."""

    listener: Listener
    holder: Descriptor  # one of its sockets in the oldest process, the least likely to close it
    inodes: frozenset[int]  # those of its sockets that the app has


class Socket(NamedTuple):
    """A TCP or UDP socket that a process holds."""

    protocol: int
    inode: int
    local: Endpoint
    remote: Endpoint


class Flow(NamedTuple):
    """The sampled packets of one connection that came through one NAPI."""

    protocol: int
    local: Endpoint
    remote: Endpoint
    napi: int
    packets: int  # after GRO
