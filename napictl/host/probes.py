"""Finds which socket of a reuseport group gets a packet, by sending one: the kernel doesn't tell.

A probe is a TCP segment, sent over loopback, that a listener discards without an answer. It shows
only in that socket's count of drops, so the server never sees it.
"""

import os
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address

from napictl.core.errors import Failure
from napictl.core.sockets import Listener
from napictl.host import procfs
from napictl.host.listeners import drops
from napictl.host.netlink import LiveNamespace
from napictl.host.sockets import listener_by_hash

_SYN, _RST = 0x02, 0x04
_MD5_OPTION = bytes([1, 1, 19, 18]) + bytes(16)
# A bare reset leaves no other trace. Connection tracking calls it invalid, though, so firewalls may
# drop it; they let a SYN pass, which the listener discards for a signature that it doesn't expect.
_SEGMENTS = ((_RST, b""), (_SYN, _MD5_OPTION))
_PAUSES_S = (0, 0.001, 0.01, 0.05)  # with RPS, loopback delivers on another CPU
_ATTEMPTS = 3
_HASHED_PROBES = 24  # a program that agrees with the hash by chance: 1 in 2**24, or less
# No server binds to it, so a wildcard's packets can't go to another group.
_ODD_LOOPBACK = bytes([127, 110, 97, 112])


class Prober:
    """Sends probes to one listener, and finds the socket that gets each."""

    def __init__(
        self, host: LiveNamespace, listener: Listener, raw: socket.socket, at: bytes
    ) -> None:
        self._host, self._listener, self._raw, self._address = host, listener, raw, at
        self._segments = list(_SEGMENTS)

    def receiver(self, priority: int = 0, source_port: int = 1) -> int:
        """Return the inode of the socket that gets a packet with this skb->priority."""
        self._raw.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, priority)
        for _ in range(_ATTEMPTS):  # a flood makes other counts rise too
            before = drops(self._host, self._listener)
            with suppress(PermissionError):  # a firewall's verdict
                self._raw.send(self._segment(source_port))
            for pause in _PAUSES_S:
                time.sleep(pause)
                after = drops(self._host, self._listener)
                if hit := [inode for inode in after if after[inode] != before.get(inode)]:
                    break
            if len(hit) == 1:
                return hit[0]
            if not hit:
                self._segments.reverse()
        raise _unanswered(self._listener)

    def has_program(self) -> bool:
        """True if a program chooses among the sockets, in place of the kernel's hash."""
        # Sources below 1024 are no real client's, so no connection can take a probe for its own.
        return any(
            self.receiver(0, port)
            != listener_by_hash(self._host, self._address, port, self._listener.port)
            for port in range(1, _HASHED_PROBES + 1)
        )

    def _segment(self, source_port: int) -> bytes:
        """Return a probe: a TCP header with its checksum."""
        flags, options = self._segments[0]
        size = 20 + len(options)
        head = struct.pack("!HH8xBBH", source_port, self._listener.port, size << 2, flags, 1024)
        summed = self._address * 2 + struct.pack("!HH", socket.IPPROTO_TCP, size) + head + options
        total = sum(struct.unpack(f"!{len(summed) // 2}H", summed))
        return head + struct.pack("!H2x", 0xFFFF - total % 0xFFFF) + options


def local_address(host: LiveNamespace, listener: Listener) -> bytes | None:
    """Return an address of this host that reaches a listener; None if there is no IPv6 one."""
    if any(listener.address):
        return listener.address
    if len(listener.address) == 4:
        return _ODD_LOOPBACK
    known = (address for address, _ in procfs.ipv6_addresses(host))
    usable = (address for address in known if not ip_address(address).is_link_local)
    return min(usable, default=_ODD_LOOPBACK if listener.dual else None)


@contextmanager
def probing(host: LiveNamespace, listener: Listener) -> Iterator[Prober]:
    """Yield a prober for a listener, and keep this thread on one CPU meanwhile."""
    address = local_address(host, listener)
    assert address
    family = socket.AF_INET if len(address) == 4 else socket.AF_INET6
    with ExitStack() as stack:
        with host.inside():
            raw = stack.enter_context(socket.socket(family, socket.SOCK_RAW, socket.IPPROTO_TCP))
        try:
            raw.bind((socket.inet_ntop(family, address), 0))
            raw.connect(raw.getsockname())
        except OSError:
            raise _unanswered(listener) from None
        # A program that chooses by CPU leaves the CPUs past its last socket to the hash.
        stack.callback(os.sched_setaffinity, 0, allowed := os.sched_getaffinity(0))
        os.sched_setaffinity(0, {min(allowed)})
        yield Prober(host, listener, raw, address)


def _unanswered(listener: Listener) -> Failure:
    return Failure(
        f"cannot tell the listeners on {listener} apart, as probes over loopback don't reach them",
        "bring lo up, and let the firewall accept what arrives on it",
    )
