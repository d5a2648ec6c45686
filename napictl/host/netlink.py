"""Netlink requests. pyroute2 encodes and decodes; the receive loop is ours.

pyroute2's own loop has three faults with the netdev family, all mended here:

1. It ends a dump at the first entry without NLM_F_MULTI, which this family never sets.
2. It drops the errno in NLMSG_DONE, and fails on the text that may follow it.
3. It lacks `uint`, which takes 4 bytes if the value fits and 8 if not.
"""

import errno
import os
import socket
import struct
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, Protocol

from napictl.host.base import Entry
from napictl.host.codec import NLA_F_NESTED, nla, nlmsg

ROUTE, SOCK_DIAG, GENERIC = 0, 4, 16

_REQUEST, _ACK, _DUMP = 0x1, 0x4, 0x300
_DUMP_INTERRUPTED, _ACK_HAS_ATTRIBUTES = 0x10, 0x200
_ERROR, _DONE = 2, 3
_SOL_NETLINK, _CAP_ACK, _EXT_ACK = 270, 10, 11
_HEADER = struct.Struct("IHHII")
_BUFFER_SIZE = 1 << 18
_DUMP_ATTEMPTS = 10
_CONTROLLER, _GET_FAMILY = 16, 3

GENERIC_HEADER = (("cmd", "B"), ("version", "B"), ("reserved", "H"))

# Attribute number to name and type: "uint", "text", "bytes", one of pyroute2's, or nested ones.
# A name that ends in [] collects every occurrence. Attributes left out are never decoded.
Attributes = Mapping[int, tuple[str, "str | Attributes"]]


class Message:
    """The layout of a request and its replies: fixed fields, then attributes."""

    def __init__(
        self, attributes: Attributes, fields: tuple[tuple[str, str], ...] = GENERIC_HEADER
    ) -> None:
        self._attributes = attributes
        self._fields = fields

    @cache  # noqa: B019 - layouts are constants that live as long as the process
    def _codec(self) -> Any:
        return _codec_class(nlmsg, self._attributes, fields=self._fields)

    def encode(self, kind: int, flags: int, sequence: int, values: Entry) -> bytes:
        message = self._codec()()
        message["header"].update(type=kind, flags=flags, sequence_number=sequence)
        message.update({name: values.get(name, 0) for name, _ in self._fields})
        message["attrs"] = _to_attrs(self._attributes, values)
        message.encode()
        return bytes(message.data)

    def decode(self, data: bytes) -> Entry:
        message = self._codec()(data)
        message.decode()
        entry = _from_attrs(self._attributes, message)
        if self._fields is not GENERIC_HEADER:
            entry.update({name: message[name] for name, _ in self._fields})
        return entry


class Pyroute2Message(Message):
    """A layout from pyroute2's classes. Requests name fields in lower case, attributes in upper."""

    def __init__(self, request: Any, reply: Any = None) -> None:
        self._request, self._reply = request, reply or request

    def encode(self, kind: int, flags: int, sequence: int, values: Entry) -> bytes:
        message = self._request()
        message["header"].update(type=kind, flags=flags, sequence_number=sequence)
        for name, value in values.items():
            if not name.isupper():
                message[name] = value
            elif value is not None:
                message["attrs"].append([name, value])
        message.encode()
        return bytes(message.data)

    def decode(self, data: bytes) -> Any:
        message = self._reply(data)
        message.decode()
        return message


def _codec_class(base: Any, attributes: Attributes, **members: Any) -> Any:
    nla_map = []
    for number, (name, kind) in attributes.items():
        if isinstance(kind, str):
            nla_map.append((number, name, "cdata" if kind in _FROM_BYTES else kind, 0))
        else:
            members[f"nest{number}"] = _codec_class(nla, kind)
            nla_map.append((number, name, f"nest{number}", NLA_F_NESTED))
    return type("Codec", (base,), {"nla_map": tuple(nla_map), **members})


_FROM_BYTES: dict[str, Any] = {
    "uint": lambda data: int.from_bytes(data, sys.byteorder),
    "text": lambda data: os.fsdecode(bytes(data).partition(b"\0")[0]),
    "bytes": bytes,
}


def _to_attrs(attributes: Attributes, values: Entry) -> list[list[Any]]:
    attrs = []
    for name, kind in attributes.values():
        if (value := values.get(name)) is None:
            continue
        if not isinstance(kind, str):
            value = {"attrs": _to_attrs(kind, value)}
        elif kind == "uint":
            value = value.to_bytes(4 if value < 2**32 else 8, sys.byteorder)
        elif kind == "text":
            value = os.fsencode(value) + b"\0"
        attrs.append([name, value])
    return attrs


def _from_attrs(attributes: Attributes, message: Any) -> Entry:
    kinds = dict(attributes.values())
    entry: Entry = {}
    for slot in message["attrs"]:
        name = slot[0]
        if (kind := kinds.get(name)) is None:
            continue
        value = slot[1]
        if not isinstance(kind, str):
            value = _from_attrs(kind, value)
        elif kind in _FROM_BYTES:
            value = _FROM_BYTES[kind](value)
        if name.endswith("[]"):
            entry.setdefault(name[:-2], []).append(value)
        else:
            entry[name] = value
    return entry


_FAMILY = Message(
    {
        1: ("id", "uint"),
        2: ("name", "text"),
        7: ("groups", {n: ("group[]", {1: ("name", "text"), 2: ("id", "uint")}) for n in (1, 2)}),
    }
)


class Netlink:
    """One socket. Errors are OSError, whose strerror includes the kernel's own text."""

    def __init__(self, protocol: int) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
        self._socket.setsockopt(_SOL_NETLINK, _CAP_ACK, 1)
        self._socket.setsockopt(_SOL_NETLINK, _EXT_ACK, 1)
        self._buffer = bytearray(_BUFFER_SIZE)
        self._sequence = 0
        self._families: dict[str, Entry] = {}

    def close(self) -> None:
        self._socket.close()

    def family(self, name: str) -> Entry:
        """A generic family's `id` and `groups`; EOPNOTSUPP if the kernel lacks it."""
        if name not in self._families:
            try:
                request = {"cmd": _GET_FAMILY, "version": 1, "name": name}
                self._families[name] = self.request(_CONTROLLER, _FAMILY, request)[0]
            except FileNotFoundError:
                raise OSError(errno.EOPNOTSUPP, f"the kernel has no {name} family") from None
        return self._families[name]

    def call(self, family: str, command: int, layout: Message, values: Entry) -> list[Entry]:
        request = {"cmd": command, "version": 1, **values}
        return self.request(self.family(family)["id"], layout, request)

    def call_dump(self, family: str, command: int, layout: Message, values: Entry) -> list[Entry]:
        request = {"cmd": command, "version": 1, **values}
        return self.dump(self.family(family)["id"], layout, request)

    def request(self, kind: int, layout: Message, values: Entry) -> list[Entry]:
        return [layout.decode(data) for _, data in self._exchange(kind, _ACK, layout, values)]

    def dump(self, kind: int, layout: Message, values: Entry) -> list[Any]:
        for _ in range(_DUMP_ATTEMPTS):
            replies = list(self._exchange(kind, _DUMP, layout, values))
            if not any(flags & _DUMP_INTERRUPTED for flags, _ in replies):
                return [layout.decode(data) for _, data in replies]
        raise OSError(errno.EAGAIN, "the list keeps changing while it is read")

    def _exchange(
        self, kind: int, flags: int, layout: Message, values: Entry
    ) -> Iterator[tuple[int, bytes]]:
        self._sequence = self._sequence % 0xFFFFFFFF + 1
        self._socket.send(layout.encode(kind, _REQUEST | flags, self._sequence, values))
        while True:
            received, offset = self._socket.recv_into(self._buffer), 0
            while offset < received:
                length, reply, reply_flags, sequence, _ = _HEADER.unpack_from(self._buffer, offset)
                data = bytes(self._buffer[offset : offset + length])
                offset += _aligned(length)
                if sequence != self._sequence:
                    continue  # left over from a request that a signal cut short
                if reply in (_ERROR, _DONE):
                    _raise_if_error(reply, reply_flags, data[_HEADER.size :])
                    return
                yield reply_flags, data


class Namespace(Protocol):
    """What a query needs of a live host."""

    def socket(self, protocol: int) -> Netlink: ...

    def read(self, path: str) -> str | None: ...


def _aligned(length: int) -> int:
    return (length + 3) & ~3


def split_attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Raw attributes, for those whose numbers are data and so fit no layout."""
    while len(data) >= 4:
        length, number = struct.unpack_from("HH", data)
        yield number & 0x3FFF, data[4:length]
        data = data[_aligned(max(length, 4)) :]


def _raise_if_error(reply: int, flags: int, payload: bytes) -> None:
    code = -struct.unpack_from("i", payload)[0]
    if code <= 0:
        return
    reason = os.strerror(code)
    if flags & _ACK_HAS_ATTRIBUTES:
        echoed_header = _HEADER.size if reply == _ERROR else 0
        if text := dict(split_attributes(payload[4 + echoed_header :])).get(1):
            reason = f"{_FROM_BYTES['text'](text)} ({reason})"
    raise OSError(code, reason)
