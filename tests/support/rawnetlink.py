"""The netdev family on a bare socket, so that tests never check napictl with its own adapter."""

import os
import socket
import struct

NETLINK_GENERIC = 16
REQUEST, ACK, DUMP = 0x1, 0x4, 0x300
ERROR, DONE = 2, 3
QUEUE_GET, NAPI_GET, NAPI_SET = 10, 11, 14
NAPI = {
    "ifindex": 1,
    "id": 2,
    "irq": 3,
    "pid": 4,
    "defer_hard_irqs": 5,
    "gro_flush_timeout": 6,
    "irq_suspend_timeout": 7,
    "threaded": 8,
}
QUEUE = {"id": 1, "ifindex": 2, "type": 3, "napi_id": 4}

# What timings() gives for two of the presets.
BASE = (0, 0, 0)
SUSPEND20 = (100, 20_000, 20_000_000)


def _pack(number, value):
    if isinstance(value, int):
        value = struct.pack("I" if value < 2**32 else "Q", value)
    return struct.pack("HH", 4 + len(value), number) + value + bytes(-len(value) % 4)


def _unpack(data):
    attributes = {}
    while data:
        length, number = struct.unpack_from("HH", data)
        attributes[number] = data[4:length]
        data = data[(length + 3) & ~3 :]
    return attributes


def _exchange(family, command, attributes, dump):
    body = struct.pack("BBH", command, 1, 0) + b"".join(_pack(*a) for a in attributes.items())
    flags = REQUEST | (DUMP if dump else ACK)
    replies = []
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_GENERIC) as sock:
        sock.send(struct.pack("IHHII", 16 + len(body), family, flags, 1, 0) + body)
        while True:
            data = sock.recv(65536)
            while data:
                length, kind = struct.unpack_from("IH", data)
                if kind in (ERROR, DONE):
                    if code := -struct.unpack_from("i", data, 16)[0]:
                        raise OSError(code, os.strerror(code))
                    return replies
                replies.append(_unpack(data[20:length]))
                data = data[(length + 3) & ~3 :]


def request(command, attributes, dump=False):
    """Send {attribute number: int or bytes}; each reply is {attribute number: bytes}."""
    [family] = _exchange(16, 3, {2: b"netdev\0"}, False)
    return _exchange(struct.unpack("H", family[1])[0], command, attributes, dump)


def _named(reply, names):
    return {
        name: struct.unpack("I" if len(reply[number]) == 4 else "Q", reply[number])[0]
        for name, number in names.items()
        if number in reply
    }


def napis(ifname=None):
    """Every NAPI of a device, or of the namespace, by ascending id."""
    only = {NAPI["ifindex"]: socket.if_nametoindex(ifname)} if ifname else {}
    found = [_named(reply, NAPI) for reply in request(NAPI_GET, only, dump=True)]
    return sorted(found, key=lambda napi: napi["id"])


def queues(ifname):
    """A device's queues; type 0 is RX and 1 is TX."""
    only = {QUEUE["ifindex"]: socket.if_nametoindex(ifname)}
    return [_named(reply, QUEUE) for reply in request(QUEUE_GET, only, dump=True)]


def napi_get(napi_id):
    [reply] = request(NAPI_GET, {NAPI["id"]: napi_id})
    return _named(reply, NAPI)


def napi_set(napi_id, **values):
    request(NAPI_SET, {NAPI["id"]: napi_id} | {NAPI[name]: v for name, v in values.items()})


def timings(ifname):
    """Each NAPI's defer-hard-irqs, gro-flush-timeout and irq-suspend-timeout, by ascending id."""
    keys = ("defer_hard_irqs", "gro_flush_timeout", "irq_suspend_timeout")
    return [tuple(napi[key] for key in keys) for napi in napis(ifname)]
