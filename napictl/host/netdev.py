"""The netdev family. Entries use the attribute names of the kernel's spec."""

import sys

from napictl.host.base import Entry
from napictl.host.netlink import Message, Netlink, split_attributes

_QUEUE_GET, _NAPI_GET, _QSTATS_GET, _NAPI_SET = 10, 11, 12, 14
_QUEUE_TYPES = ("rx", "tx")
NAPI_ATTRIBUTES = {
    5: "defer-hard-irqs",
    6: "gro-flush-timeout",
    7: "irq-suspend-timeout",
    8: "threaded",
}


def _numbers(names: dict[int, str]) -> Message:
    return Message({number: (name, "uint") for number, name in names.items()})


_NAPI = _numbers({1: "ifindex", 2: "id", 3: "irq", 4: "pid", **NAPI_ATTRIBUTES})
_QUEUE = _numbers({1: "id", 2: "ifindex", 3: "type", 4: "napi-id"})
_QSTATS = _numbers(
    {1: "ifindex", 2: "queue-type", 3: "queue-id", 4: "scope"}
    | {8: "rx-packets", 9: "rx-bytes", 10: "tx-packets", 11: "tx-bytes"}
)

_GET_POLICY, _POLICY_MAXIMUM = 10, 5
_POLICY = Message({2: ("family", "text"), 8: ("policy", "bytes"), 10: ("op", "uint")})


def napis(generic: Netlink, ifindex: int | None) -> list[Entry]:
    return generic.call_dump("netdev", _NAPI_GET, _NAPI, {"ifindex": ifindex})


def queues(generic: Netlink, ifindex: int | None) -> list[Entry]:
    entries = generic.call_dump("netdev", _QUEUE_GET, _QUEUE, {"ifindex": ifindex})
    return _name_types(entries, "type")


def queue_statistics(generic: Netlink, ifindex: int | None) -> list[Entry]:
    entries = generic.call_dump("netdev", _QSTATS_GET, _QSTATS, {"ifindex": ifindex, "scope": 1})
    return _name_types(entries, "queue-type")


def _name_types(entries: list[Entry], key: str) -> list[Entry]:
    return [e | {key: _QUEUE_TYPES[e[key]]} for e in entries if e[key] < len(_QUEUE_TYPES)]


def napi_set_policy(generic: Netlink, _ifindex: int | None) -> list[Entry]:
    """The settings that napi-set takes, each with its `max` if it has one. Needs no privilege."""
    request = {"family": "netdev", "op": _NAPI_SET}
    try:
        replies = generic.call_dump("nlctrl", _GET_POLICY, _POLICY, request)
    except FileNotFoundError:  # no such family, or no such command
        return []
    entries = []
    for reply in replies:
        for _, policy in split_attributes(reply.get("policy", b"")):
            for number, limits in split_attributes(policy):
                if number in NAPI_ATTRIBUTES:
                    entry: Entry = {"name": NAPI_ATTRIBUTES[number]}
                    if maximum := dict(split_attributes(limits)).get(_POLICY_MAXIMUM):
                        entry["max"] = int.from_bytes(maximum, sys.byteorder)
                    entries.append(entry)
    return entries


def set_napi(generic: Netlink, entry: Entry) -> None:
    generic.call("netdev", _NAPI_SET, _NAPI, entry)
