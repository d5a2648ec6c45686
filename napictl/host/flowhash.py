"""RSS: the header fields that a NIC hashes, and the table from hashes to RX queues."""

import struct
from contextlib import suppress

from napictl.host import ethtool
from napictl.host.base import Entry
from napictl.host.links import links
from napictl.host.netlink import LiveNamespace

FLOW_TYPES = {"tcp4": 0x01, "udp4": 0x02, "tcp6": 0x05, "udp6": 0x06}
RXNFC_SIZE = 192

_GRXFH, _SRXFH, _GRXRINGS, _GRXFHINDIR, _SRXFHINDIR = 0x29, 0x2A, 0x2D, 0x38, 0x39
_RXNFC = struct.Struct("IIQ")  # the start of struct ethtool_rxnfc: cmd, flow_type, data
_UDP = ("udp4", "udp6")


def ifindexes(host: LiveNamespace, ifindex: int | None) -> list[int]:
    """List the given device or else every device, as the ioctl has no dump."""
    return [ifindex] if ifindex else [link["ifindex"] for link in links(host, None)]


def flow_hashes(host: LiveNamespace, ifindex: int | None) -> list[Entry]:
    """List the header fields that each device hashes for UDP, where its driver tells."""
    entries: list[Entry] = [{"ifindex": index} for index in ifindexes(host, ifindex)]
    for entry in entries:
        for flow in _UDP:
            with suppress(OSError):  # drivers refuse with EOPNOTSUPP, EINVAL and more
                entry[flow] = _rxnfc(host, entry["ifindex"], _GRXFH, FLOW_TYPES[flow])
    return entries


def set_flow_hashes(host: LiveNamespace, entry: Entry) -> None:
    """Set the header fields that a device hashes, for each flow type in the entry."""
    for flow in (flow for flow in _UDP if flow in entry):
        _rxnfc(host, entry["ifindex"], _SRXFH, FLOW_TYPES[flow], entry[flow])


def _rxnfc(
    host: LiveNamespace, ifindex: int, command: int, flow_type: int = 0, data: int = 0
) -> int:
    """Make an ioctl with a struct ethtool_rxnfc, and return the `data` of its answer."""
    request = _RXNFC.pack(command, flow_type, data).ljust(RXNFC_SIZE, b"\0")
    answer = ethtool.ioctl(host, ifindex, request, write=command == _SRXFH)
    return int(_RXNFC.unpack_from(answer)[2])


def tables(host: LiveNamespace, ifindex: int | None) -> list[Entry]:
    """List each device's RSS table, and its number of RX queues."""
    entries = []
    for index in ifindexes(host, ifindex):
        with suppress(OSError):
            size = _indirection(host, index, _GRXFHINDIR, [])[0]
            table = " ".join(map(str, _indirection(host, index, _GRXFHINDIR, [0] * size)[1:]))
            queues = _rxnfc(host, index, _GRXRINGS)
            entries.append({"ifindex": index, "queues": queues, "table": table})
    return entries


def set_table(host: LiveNamespace, entry: Entry) -> None:
    """Write a device's RSS table. An empty one lets the driver adapt it to the channels again."""
    _indirection(host, entry["ifindex"], _SRXFHINDIR, list(map(int, entry["table"].split())))


def _indirection(
    host: LiveNamespace, ifindex: int, command: int, table: list[int]
) -> tuple[int, ...]:
    """Read or write an RSS table, and return its size followed by its entries."""
    layout = struct.Struct(f"{2 + len(table)}I")
    request = layout.pack(command, len(table), *table)
    return layout.unpack(ethtool.ioctl(host, ifindex, request, write=command == _SRXFHINDIR))[1:]
