"""Netlink requests through pyroute2, and the base classes of the messages that it lacks.

Importing pyroute2 takes longer than help or Tab may, so `LiveHost` imports this module, and those
that use it, only at its first request.
"""

import errno
import gc
import math
import os
import socket
import struct
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from pyroute2 import netlink as nl
from pyroute2.netlink.nlsocket import Marshal, NetlinkSocket

from napictl.host import signals
from napictl.host.base import Entry

# The import made many objects that last until we exit. Not collecting them saves `show` a seventh.
gc.freeze()

ROUTE, SOCK_DIAG, GENERIC = 0, 4, 16  # netlink's protocols

MessageClass = Any  # a subclass of pyroute2's nlmsg

_NETLINK_CAP_ACK = 10
_HEADER = struct.Struct("IHH8x")  # struct nlmsghdr: length, type and flags
_ATTRIBUTE_HEADER_SIZE = 4
_DUMP_ATTEMPTS = 10
_NOTIFICATION_SIZE = 1 << 17
_BACKLOG_SIZE = 104 << 10  # doubled, the kernel's default; losing a storm beats decoding it


class _Uint(nl.nla_base_string):  # type: ignore[misc]
    """An unsigned number of any width. It is sent in 4 bytes, or in 8 if it needs them."""

    value: int

    def encode(self) -> None:
        self["value"] = self.value.to_bytes(4 if self.value < 2**32 else 8, sys.byteorder)
        super().encode()

    def decode(self) -> None:
        payload = self.data[self.offset + _ATTRIBUTE_HEADER_SIZE : self.offset + self.length]
        self.value, self.decoded = int.from_bytes(payload, sys.byteorder), True


class _Name(nl.nlmsg.asciiz):  # type: ignore[misc]
    """A string that is decoded as a file's name is, since an interface's need not be UTF-8."""

    def decode(self) -> None:
        super().decode()
        self.value = os.fsdecode(self["value"])


class Message(nl.nlmsg):  # type: ignore[misc]
    """A message whose `nla_map` may also use the types "uint" and "name"."""

    uint, name = _Uint, _Name


class GenericMessage(Message):
    """A message of a generic netlink family."""

    fields = nl.genlmsg.fields


class Nest(nl.nla):  # type: ignore[misc]
    """An attribute that holds other attributes, of the same types as a `Message`."""

    nla_flags = nl.NLA_F_NESTED
    uint, name = _Uint, _Name


def uints(names: Mapping[int, str]) -> tuple[tuple[int, str, str], ...]:
    """Return the rows of an `nla_map` for these attributes, which are all numbers."""
    return tuple((number, name, "uint") for number, name in names.items())


def extended(base: Any, missing: Mapping[int, tuple[str, str]], **types: Any) -> Any:
    """Return a subclass of one of pyroute2's classes, with attributes that some release lacks.

    Never use `base` itself as well: once it has compiled its table, a subclass inherits that.
    """
    table = dict(enumerate(base.nla_map)) | dict(missing)
    nla_map = tuple((number, *attribute) for number, attribute in table.items())
    return type(base.__name__, (base,), {"nla_map": nla_map, **types})


def build(message_class: MessageClass, values: Entry) -> Any:
    """Return a request with these fields and attributes.

    A dict is a nest, a list repeats its attribute, and None leaves it out.
    """
    request, fields = message_class(), dict(message_class.fields)
    request.update({name: value for name, value in values.items() if name in fields})
    request.update(_nest({name: value for name, value in values.items() if name not in fields}))
    return request


def _nest(values: Entry) -> Entry:
    attributes = [
        [name, _nest(value) if isinstance(value, dict) else value]
        for name, given in values.items()
        for value in (given if isinstance(given, list) else [given])
        if value is not None
    ]
    return {"attrs": attributes}


def decode(message_class: MessageClass, data: bytes) -> Any:
    """Return the message in these bytes. pyroute2 decodes each attribute only when it is read."""
    message = message_class(data)
    message.decode()
    return message


def attributes_of(message: Any) -> Entry:
    """Return the attributes of a message or a nest by name, without those that its class lacks."""
    return {name: slot.value for slot in message["attrs"] if (name := slot.name) != "UNKNOWN"}


class _RawReply(NamedTuple):
    type: int
    flags: int
    data: bytes  # the whole message


class _DatagramMarshal(Marshal):  # type: ignore[misc]
    """Hands pyroute2's socket each datagram as one message, which lists the replies in it.

    Given the replies themselves, the socket stops at the first one without NLM_F_MULTI, which the
    netdev family never sets. It also drops the errno in NLMSG_DONE or fails to parse it, and
    leaves an interrupted dump half read. tests/live/test_netlink.py has each case.
    """

    def parse(self, data: bytes, *_: object, **__: object) -> list[Any]:
        replies, offset = [], 0
        while offset < len(data):
            length, kind, flags = _HEADER.unpack_from(data, offset)
            replies.append(_RawReply(kind, flags, data[offset : offset + length]))
            offset += (length + 3) & ~3
        is_last = replies[-1].type in (nl.NLMSG_ERROR, nl.NLMSG_DONE)
        datagram = decode(nl.nlmsg, data)  # which gives it their sequence number
        flags = 0 if is_last else nl.NLM_F_MULTI
        datagram["header"].update(type=nl.NLMSG_MIN_TYPE, flags=flags, error=None)
        datagram["replies"] = replies
        return [datagram]


class GenericFamily(NamedTuple):
    """The numbers that the running kernel gave a generic family and its multicast groups."""

    id: int
    groups: dict[str, int]


class Netlink:
    """One netlink socket, in the namespace of the thread that opened it, and for that thread.

    Errors are OSError, whose strerror includes the kernel's own text. Signals wait for the end of
    each call into pyroute2: from 0.9 on it runs asyncio, which would swallow `Stop` and close the
    socket that the rollback needs.
    """

    def __init__(self, protocol: int) -> None:
        with signals.postponed():
            self._socket = NetlinkSocket(family=protocol, ext_ack=True)
        self._socket.setsockopt(nl.SOL_NETLINK, _NETLINK_CAP_ACK, 1)
        if hasattr(self._socket, "set_marshal"):  # pyroute2 0.9
            self._socket.set_marshal(_DatagramMarshal())
        else:
            self._socket.marshal = _DatagramMarshal()
            self._socket.get_timeout = math.inf  # or a pause of 30 s silently ends a dump
        self._thread = threading.get_ident()
        self._families: dict[str, GenericFamily] = {}

    def close(self) -> None:
        """Close the socket."""
        with signals.postponed():
            self._socket.close()

    def fileno(self) -> int:
        """Return the socket's descriptor."""
        return int(self._socket.fileno())

    def subscribe(self, group: int) -> None:
        """Join a multicast group. Make no request on this socket afterwards."""
        with signals.postponed():
            self._socket.bind()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BACKLOG_SIZE)
        self._socket.setsockopt(nl.SOL_NETLINK, nl.NETLINK_ADD_MEMBERSHIP, group)

    def notification(self) -> bytes:
        """Return the next notification. Raises BlockingIOError if none waits.

        pyroute2's get() would wait for one, and from 0.9 on fails for good after one overflow.
        """
        return bytes(self._socket.recv(_NOTIFICATION_SIZE, socket.MSG_DONTWAIT))

    def family(self, name: str) -> GenericFamily:
        """Look up a generic family. Raises EOPNOTSUPP if the kernel lacks it."""
        if name not in self._families:
            values = {"cmd": nl.CTRL_CMD_GETFAMILY, "version": 1, "CTRL_ATTR_FAMILY_NAME": name}
            try:
                [reply] = self.request(nl.GENL_ID_CTRL, nl.ctrlmsg, values)
            except FileNotFoundError:
                raise OSError(errno.EOPNOTSUPP, f"the kernel has no {name} family") from None
            groups = map(attributes_of, reply.get_attr("CTRL_ATTR_MCAST_GROUPS", []))
            self._families[name] = GenericFamily(
                reply.get_attr("CTRL_ATTR_FAMILY_ID"),
                {g["CTRL_ATTR_MCAST_GRP_NAME"]: g["CTRL_ATTR_MCAST_GRP_ID"] for g in groups},
            )
        return self._families[name]

    def call(
        self, family: str, command: int, layout: MessageClass, values: Entry, *, dump: bool = False
    ) -> Iterator[Any]:
        """Send a command to a generic family at once, and return an iterator over its replies."""
        values = {"cmd": command, "version": 1, **values}
        return self.request(self.family(family).id, layout, values, dump=dump)

    def request(
        self, kind: int, layout: MessageClass, values: Entry, *, dump: bool = False
    ) -> Iterator[Any]:
        """Send a request at once, and return an iterator over its replies, of the same class.

        They are decoded one at a time, as each takes several kilobytes.
        """
        return (decode(layout, data) for data in self.exchange(kind, layout, values, dump=dump))

    def exchange(
        self, kind: int, layout: MessageClass, values: Entry, *, dump: bool = False
    ) -> list[bytes]:
        """Send a request, and return its replies undecoded. An interrupted dump is repeated."""
        # In another thread, pyroute2 0.9 would open another socket, perhaps in another namespace.
        assert threading.get_ident() == self._thread
        flags = nl.NLM_F_REQUEST | (nl.NLM_F_DUMP if dump else nl.NLM_F_ACK)
        for _ in range(_DUMP_ATTEMPTS):
            request = build(layout, values)
            request["header"].update(type=kind, flags=flags)
            # nlm_request() would enter the event loop anew for each datagram.
            with signals.postponed():
                datagrams = list(self._socket.nlm_request_batch([request]))
            replies = [reply for datagram in datagrams for reply in datagram["replies"]]
            _raise_if_error(replies[-1])
            if not any(reply.flags & nl.NLM_F_DUMP_INTR for reply in replies):
                return [reply.data for reply in replies[:-1]]
        raise OSError(errno.EAGAIN, "the list keeps changing while it is read")


class _Done(Message):
    """NLMSG_DONE, which ends a dump."""

    fields: tuple[tuple[str, str], ...] = (("error", "i"),)
    nla_map = ((1, "text", "name"),)


class _Acknowledgement(_Done):
    """NLMSG_ERROR, which ends any other request, and echoes its header."""

    fields = (("error", "i"), ("request", "16s"))


def _raise_if_error(last: _RawReply) -> None:
    outcome = decode(_Done if last.type == nl.NLMSG_DONE else _Acknowledgement, last.data)
    if (code := -outcome["error"]) > 0:
        reason, text = os.strerror(code), outcome.get_attr("text")
        raise OSError(code, f"{text} ({reason})" if text else reason)


class LiveNamespace(Protocol):
    """The part of `LiveHost` that the modules behind it use."""

    namespace: str

    def socket(self, protocol: int) -> Netlink: ...

    def inside(self) -> AbstractContextManager[None]: ...

    def read(self, path: str) -> str | None: ...

    def readlink(self, path: str) -> str | None: ...
