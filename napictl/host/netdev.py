"""NAPIs, queues and their counters, from the netdev family. Entries use the names of its spec."""

from napictl.host.attributes import NAPI_SETTINGS
from napictl.host.base import Entry
from napictl.host.netlink import GENERIC, GenericMessage, LiveNamespace, Nest, attributes_of, uints

_QUEUE_GET, _NAPI_GET, _QSTATS_GET, _NAPI_SET = 10, 11, 12, 14
_QUEUE_TYPES = ("rx", "tx")
_SCOPE_QUEUE = 1
_GET_POLICY = 10  # a command of the controller


class _NapiMessage(GenericMessage):
    nla_map = uints({1: "ifindex", 2: "id", 3: "irq", 4: "pid", **NAPI_SETTINGS})


class _QueueMessage(GenericMessage):
    nla_map = uints({1: "id", 2: "ifindex", 3: "type", 4: "napi-id"})


class _StatisticsMessage(GenericMessage):
    nla_map = uints(
        {1: "ifindex", 2: "queue-type", 3: "queue-id", 4: "scope"}
        | {8: "rx-packets", 9: "rx-bytes", 10: "tx-packets", 11: "tx-bytes"}
    )


class _PolicyMessage(GenericMessage):
    """The controller's description of napi-set. pyroute2 0.7.2 has no class for policies."""

    nla_map = ((2, "family", "name"), (8, "policies", "Policies"), (10, "op", "uint"))

    class Policies(Nest):
        nla_map = ((0, "own", "Settings"),)  # any further ones describe nested attributes

        class Settings(Nest):
            nla_map = tuple((number, name, "Limits") for number, name in NAPI_SETTINGS.items())

            class Limits(Nest):
                nla_map = uints({5: "max"})


def napis(host: LiveNamespace, ifindex: int | None) -> list[Entry]:
    """List the NAPIs of one device, or of all."""
    return _dump(host, _NAPI_GET, _NapiMessage, {"ifindex": ifindex})


def set_napi(host: LiveNamespace, entry: Entry) -> None:
    """Write the entry's settings to the NAPI with its `id`."""
    host.socket(GENERIC).call("netdev", _NAPI_SET, _NapiMessage, entry)


def queues(host: LiveNamespace, ifindex: int | None) -> list[Entry]:
    """List the RX and TX queues of one device, or of all."""
    return _name_queue_types(_dump(host, _QUEUE_GET, _QueueMessage, {"ifindex": ifindex}), "type")


def queue_statistics(host: LiveNamespace, ifindex: int | None) -> list[Entry]:
    """List the packets and bytes of each queue whose driver counts them."""
    values = {"ifindex": ifindex, "scope": _SCOPE_QUEUE}
    return _name_queue_types(_dump(host, _QSTATS_GET, _StatisticsMessage, values), "queue-type")


def _dump(host: LiveNamespace, command: int, layout: type, values: Entry) -> list[Entry]:
    replies = host.socket(GENERIC).call("netdev", command, layout, values, dump=True)
    return list(map(attributes_of, replies))


def _name_queue_types(entries: list[Entry], key: str) -> list[Entry]:
    """Replace each queue's type number with "rx" or "tx", and drop queues of other types."""
    return [e | {key: _QUEUE_TYPES[e[key]]} for e in entries if e[key] < len(_QUEUE_TYPES)]


def napi_set_policy(host: LiveNamespace, _ifindex: int | None) -> list[Entry]:
    """List the settings that napi-set takes, each with its `max` if any. Needs no privilege."""
    generic, values = host.socket(GENERIC), {"family": "netdev", "op": _NAPI_SET}
    try:
        replies = generic.call("nlctrl", _GET_POLICY, _PolicyMessage, values, dump=True)
    except FileNotFoundError:  # no such family, or no such command
        return []
    return [
        {"name": name, **attributes_of(limits)}
        for reply in replies
        for policies in reply.get_attrs("policies")
        for settings in policies.get_attrs("own")
        for name, limits in attributes_of(settings).items()
    ]
