"""The two ways to a driver's ethtool operations: the netlink family, and the ioctl."""

import errno
import fcntl
import os
import socket
import struct
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from napictl.host.base import Entry
from napictl.host.netlink import GENERIC, ROUTE, Attributes, Message, Namespace

_SIOCETHTOOL, _IFREQ_SIZE = 0x8946, 40
_NEW_LINK_PROPERTY, _DELETE_LINK_PROPERTY = 108, 109
_ALT_NAME = Message({52: ("prop-list", {53: ("alt-ifname", "text")})}, "4xi8x", ("index",))


def message(attributes: Attributes) -> Message:
    """A layout of the netlink family, with the header that names the device."""
    return Message({1: ("header", {1: ("dev-index", "uint")}), **attributes})


def call(host: Namespace, command: int, layout: Message, entry: Entry) -> list[Entry]:
    """A request for the entry's `ifindex`, or a dump if that is None."""
    generic, ifindex = host.socket(GENERIC), entry["ifindex"]
    ask = generic.call_dump if ifindex is None else generic.call
    replies = ask("ethtool", command, layout, {"header": {"dev-index": ifindex}, **entry})
    return [{"ifindex": reply.pop("header")["dev-index"], **reply} for reply in replies]


def ioctl(host: Namespace, ifindex: int, request: bytes, *, write: bool) -> bytes:
    """SIOCETHTOOL. Returns the request as the kernel filled it in, so pad it for the answer.

    The ioctl takes only a name, which udev may give to another NIC at any time.
    """
    if write:
        with _private_name(host, ifindex) as name, host.inside():
            return _by_name(name, request)
    with host.inside():
        for _ in range(3):
            name = _name(ifindex)
            try:
                answer = _by_name(name, request)
            except OSError:
                if _name(ifindex) == name:
                    raise
            else:
                if _name(ifindex) == name:
                    return answer
    raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))


@contextmanager
def _private_name(host: Namespace, ifindex: int) -> Iterator[str]:
    """An alternative name, which stays with the device through any rename."""
    name = f"napictl{os.urandom(4).hex()}"
    route, request = host.socket(ROUTE), {"index": ifindex, "prop-list": {"alt-ifname": name}}
    try:
        route.request(_NEW_LINK_PROPERTY, _ALT_NAME, request)
        yield name
    finally:
        with suppress(OSError):
            route.request(_DELETE_LINK_PROPERTY, _ALT_NAME, request)


def _name(ifindex: int) -> str:
    try:
        return socket.if_indextoname(ifindex)
    except OSError:  # libc says ENXIO
        raise OSError(errno.ENODEV, os.strerror(errno.ENODEV)) from None


def _by_name(name: str, request: bytes) -> bytes:
    buffer = array("B", request)
    ifreq = struct.pack("16sP", os.fsencode(name), buffer.buffer_info()[0])
    with socket.socket(socket.AF_UNIX) as handle:
        fcntl.ioctl(handle, _SIOCETHTOOL, ifreq.ljust(_IFREQ_SIZE, b"\0"))
    return buffer.tobytes()
