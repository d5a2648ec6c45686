"""Netlink requests, with a small codec for the messages that a plain NIC needs.

Importing pyroute2 takes longer than all of `show`, so only tunnels use its message classes.
Nothing uses its sockets: they end a dump at the first entry without NLM_F_MULTI, which the
netdev family never sets, and they drop the errno in NLMSG_DONE.
"""

import errno
import os
import socket
import struct
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from napictl.host.base import Entry

ROUTE, SOCK_DIAG, GENERIC = 0, 4, 16

_REQUEST, _ACK, _DUMP = 0x1, 0x4, 0x300
_DUMP_INTERRUPTED, _ACK_HAS_ATTRIBUTES = 0x10, 0x200
_ERROR, _DONE = 2, 3
_SOL_NETLINK, _CAP_ACK, _EXT_ACK = 270, 10, 11
_HEADER, _ATTRIBUTE = struct.Struct("IHHII"), struct.Struct("HH")
_BUFFER_SIZE = 1 << 18
_DUMP_ATTEMPTS = 10
_CONTROLLER, _GET_FAMILY = 16, 3
_NESTED = 0x8000
_GENERIC_FIELDS = ("cmd", "version")

# Attribute number to name and type: a key of _DECODERS, or nested attributes.
# A name that ends in [] collects every occurrence. Attributes left out are never decoded.
Attributes = Mapping[int, tuple[str, "str | Attributes"]]

_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "uint": lambda data: int.from_bytes(data, sys.byteorder),
    "u8": lambda data: data[0],
    "be16": lambda data: int.from_bytes(data, "big"),
    "text": lambda data: os.fsdecode(data.partition(b"\0")[0]),
    "bytes": bytes,
}
_ENCODERS: dict[str, Callable[[Any], bytes]] = {
    "uint": lambda value: value.to_bytes(4 if value < 2**32 else 8, sys.byteorder),
    "u8": lambda value: bytes([value]),
    "be16": lambda value: value.to_bytes(2, "big"),
    "text": lambda value: os.fsencode(value) + b"\0",
    "bytes": bytes,
}


class Message:
    """The layout of a request and its replies: a struct with named fields, then attributes."""

    def __init__(
        self, attributes: Attributes, header: str = "BB2x", fields: Sequence[str] = _GENERIC_FIELDS
    ) -> None:
        self._attributes, self._header, self._fields = attributes, struct.Struct(header), fields

    def encode(self, values: Entry) -> bytes:
        header = self._header.pack(*(values.get(name, 0) for name in self._fields))
        return header + _encode(self._attributes, values)

    def decode(self, data: bytes) -> Entry:
        entry = _decode(self._attributes, data[_HEADER.size + self._header.size :])
        if self._fields is not _GENERIC_FIELDS:
            header = self._header.unpack_from(data, _HEADER.size)
            entry.update(zip(self._fields, header, strict=True))
        return entry


def _encode(attributes: Attributes, values: Entry) -> bytes:
    data = b""
    for number, (name, kind) in attributes.items():
        for value in values.get(name[:-2], ()) if name[-1] == "]" else [values.get(name)]:
            if value is None:
                continue
            if isinstance(kind, str):
                flags, payload = 0, _ENCODERS[kind](value)
            else:
                flags, payload = _NESTED, _encode(kind, value)
            data += _ATTRIBUTE.pack(4 + len(payload), number | flags)
            data += payload.ljust(_aligned(len(payload)), b"\0")
    return data


def _decode(attributes: Attributes, data: bytes) -> Entry:
    entry: Entry = {}
    for number, payload in split_attributes(data):
        if number in attributes:
            name, kind = attributes[number]
            value = _DECODERS[kind](payload) if isinstance(kind, str) else _decode(kind, payload)
            if name[-1] == "]":
                entry.setdefault(name[:-2], []).append(value)
            else:
                entry[name] = value
    return entry


class Pyroute2Message:
    """A layout from pyroute2's classes. Requests name fields in lower case, attributes in upper."""

    def __init__(self, request: Any, reply: Any = None) -> None:
        self._request, self._reply = request, reply or request

    def encode(self, values: Entry) -> bytes:
        message = self._request()
        message.update({name: value for name, value in values.items() if name.islower()})
        message["attrs"] = [[n, v] for n, v in values.items() if n.isupper() and v is not None]
        message.encode()
        return bytes(message.data[_HEADER.size :])

    def decode(self, data: bytes) -> Any:
        message = self._reply(data)
        message.decode()
        return message


def with_attributes(base: Any, missing: Mapping[int, tuple[str, str]], **types: Any) -> Any:
    """One of pyroute2's classes, with attributes that some release of it lacks.

    Never use `base` itself as well: once it has compiled its table, a subclass inherits that.
    """
    table = dict(enumerate(base.nla_map)) | dict(missing)
    nla_map = tuple((number, *attribute) for number, attribute in table.items())
    return type(base.__name__, (base,), {"nla_map": nla_map, **types})


Layout = Message | Pyroute2Message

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

    def call(self, family: str, command: int, layout: Layout, values: Entry) -> list[Any]:
        request = {"cmd": command, "version": 1, **values}
        return self.request(self.family(family)["id"], layout, request)

    def call_dump(self, family: str, command: int, layout: Layout, values: Entry) -> list[Any]:
        request = {"cmd": command, "version": 1, **values}
        return self.dump(self.family(family)["id"], layout, request)

    def request(self, kind: int, layout: Layout, values: Entry) -> list[Any]:
        return [layout.decode(data) for _, data in self._exchange(kind, _ACK, layout, values)]

    def dump(self, kind: int, layout: Layout, values: Entry) -> list[Any]:
        for _ in range(_DUMP_ATTEMPTS):
            replies = list(self._exchange(kind, _DUMP, layout, values))
            if not any(flags & _DUMP_INTERRUPTED for flags, _ in replies):
                return [layout.decode(data) for _, data in replies]
        raise OSError(errno.EAGAIN, "the list keeps changing while it is read")

    def _exchange(
        self, kind: int, flags: int, layout: Layout, values: Entry
    ) -> Iterator[tuple[int, bytes]]:
        self._sequence = self._sequence % 0xFFFFFFFF + 1
        payload = layout.encode(values)
        size = _HEADER.size + len(payload)
        self._socket.send(_HEADER.pack(size, kind, _REQUEST | flags, self._sequence, 0) + payload)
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

    namespace: str

    def socket(self, protocol: int) -> Netlink: ...

    def inside(self) -> AbstractContextManager[None]: ...

    def read(self, path: str) -> str | None: ...

    def readlink(self, path: str) -> str | None: ...


def _aligned(length: int) -> int:
    return (length + 3) & ~3


def split_attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Raw attributes, for those whose numbers are data and so fit no layout."""
    offset, last = 0, len(data) - 4
    while offset <= last:
        length, number = _ATTRIBUTE.unpack_from(data, offset)
        yield number & 0x3FFF, data[offset + 4 : offset + length]
        offset += (length + 3) & ~3 or 4  # inline, as `top` comes here for every counter


def _raise_if_error(reply: int, flags: int, payload: bytes) -> None:
    code = -struct.unpack_from("i", payload)[0]
    if code <= 0:
        return
    reason = os.strerror(code)
    if flags & _ACK_HAS_ATTRIBUTES:
        echoed_header = _HEADER.size if reply == _ERROR else 0
        if text := dict(split_attributes(payload[4 + echoed_header :])).get(1):
            reason = f"{_DECODERS['text'](text)} ({reason})"
    raise OSError(code, reason)
