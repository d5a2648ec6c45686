"""The header fields that a NIC hashes to pick an RX queue. Older kernels have only the ioctl."""

import fcntl
import os
import socket
import struct
from array import array

from napictl.host.base import Entry
from napictl.host.links import links
from napictl.host.netlink import ROUTE, Namespace

_SIOCETHTOOL, _GRXFH = 0x8946, 0x29
_FLOW_TYPES = {"udp4": 0x02, "udp6": 0x06}
_RXNFC = struct.Struct("IIQ")  # the start of struct ethtool_rxnfc: cmd, flow_type, data
_RXNFC_SIZE, _IFREQ_SIZE = 192, 40


def flow_hashes(host: Namespace, ifindex: int | None) -> list[Entry]:
    """A flow type is left out where the driver doesn't tell."""
    found = links(host.socket(ROUTE), ifindex)
    with host.inside(), socket.socket(socket.AF_UNIX) as handle:
        return [
            {"ifindex": link["ifindex"]}
            | {
                name: fields
                for name, flow_type in _FLOW_TYPES.items()
                if (fields := _hashed_fields(handle, link["name"], flow_type)) is not None
            }
            for link in found
        ]


def _hashed_fields(handle: socket.socket, name: str, flow_type: int) -> int | None:
    rxnfc = array("B", _RXNFC.pack(_GRXFH, flow_type, 0).ljust(_RXNFC_SIZE, b"\0"))
    ifreq = struct.pack("16sP", os.fsencode(name), rxnfc.buffer_info()[0])
    try:
        fcntl.ioctl(handle, _SIOCETHTOOL, ifreq.ljust(_IFREQ_SIZE, b"\0"))
    except OSError:  # drivers refuse with EOPNOTSUPP, EINVAL and more
        return None
    return int(_RXNFC.unpack_from(rxnfc)[2])
