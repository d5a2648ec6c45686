"""A driver's ethtool operations: the netlink family, and the ioctl for what that lacks."""

import errno
import fcntl
import os
import socket
import struct
from array import array
from typing import Any, NamedTuple

from napictl.host import attributes
from napictl.host.base import Entry
from napictl.host.links import temporary_name
from napictl.host.netlink import GENERIC, GenericMessage, LiveNamespace, Nest, attributes_of, uints

_SIOCETHTOOL, _IFREQ_SIZE = 0x8946, 40
_DEVICE = (1, "device", "DeviceHeader")
_OFFLOADS = ("rx-gro", "rx-lro", "rx-ntuple-filter")  # by name, as their bit numbers are no ABI


class _EthtoolMessage(GenericMessage):
    """A message of the ethtool family. Its first attribute names the device."""

    class DeviceHeader(Nest):
        nla_map = uints({1: "ifindex"})


class EthtoolNotification(_EthtoolMessage):
    """Any of the family's notifications, of which only the device is decoded."""

    nla_map = (_DEVICE,)


class _ChannelsMessage(_EthtoolMessage):
    nla_map = (_DEVICE, *uints(attributes.CHANNELS))


class _RingsMessage(_EthtoolMessage):
    nla_map = (_DEVICE, *uints(attributes.RINGS))


class _CoalesceMessage(_EthtoolMessage):
    nla_map = (
        _DEVICE,
        *uints(attributes.COALESCE),
        *((number, name, "uint8") for number, name in attributes.COALESCE_SWITCHES.items()),
    )


class _FeaturesMessage(_EthtoolMessage):
    nla_map = (_DEVICE, (2, "hw", "Bitset"), (3, "wanted", "Bitset"), (4, "active", "Bitset"))

    class Bitset(Nest):
        nla_map = ((3, "bits", "Bits"),)

        class Bits(Nest):
            nla_map = ((1, "bit", "Bit"),)

            class Bit(Nest):
                nla_map = ((2, "name", "name"), (3, "on", "flag"))


class EthtoolGroup(NamedTuple):
    """Settings that the family reads with one command, and writes with another."""

    layout: type
    get_command: int
    set_command: int

    def read(self, host: LiveNamespace, ifindex: int | None) -> list[Entry]:
        """List the settings of one device, or of all. What a driver lacks is left out."""
        generic, values = host.socket(GENERIC), {"device": {"ifindex": ifindex}}
        replies = generic.call("ethtool", self.get_command, self.layout, values, dump=not ifindex)
        entries = map(attributes_of, replies)
        return [{"ifindex": entry.pop("device").get_attr("ifindex"), **entry} for entry in entries]

    def write(self, host: LiveNamespace, entry: Entry) -> None:
        """Write the entry's settings to the device with its `ifindex`."""
        values = {"device": {"ifindex": entry["ifindex"]}, **entry, "ifindex": None}
        host.socket(GENERIC).call("ethtool", self.set_command, self.layout, values)


_FEATURES = EthtoolGroup(_FeaturesMessage, 11, 12)
RINGS = EthtoolGroup(_RingsMessage, 15, 16)
CHANNELS = EthtoolGroup(_ChannelsMessage, 17, 18)
COALESCE = EthtoolGroup(_CoalesceMessage, 19, 20)


def features(host: LiveNamespace, ifindex: int | None) -> list[Entry]:
    """List the receive offloads that are `wanted`, are `active`, and can be changed (`hw`)."""
    return [
        {
            "ifindex": entry["ifindex"],
            "hw": [name for name, bit in _offloads(entry["hw"]).items() if bit.get_attr("on")],
            # These two list only the bits that are set.
            **{key: list(_offloads(entry[key])) for key in ("wanted", "active")},
        }
        for entry in _FEATURES.read(host, ifindex)
    ]


def _offloads(bitset: Any) -> dict[str, Any]:
    """Return the bits of the receive offloads in a bitset, by name."""
    bits = (bit for listed in bitset.get_attrs("bits") for bit in listed.get_attrs("bit"))
    return {name: bit for bit in bits if (name := bit.get_attr("name")) in _OFFLOADS}


def set_features(host: LiveNamespace, entry: Entry) -> None:
    """Turn offloads on or off. The entry's `wanted` maps their names to true or false."""
    bits = [{"name": name, "on": on or None} for name, on in entry["wanted"].items()]
    _FEATURES.write(host, entry | {"wanted": {"bits": {"bit": bits}}})


def ioctl(host: LiveNamespace, ifindex: int, request: bytes, *, write: bool) -> bytes:
    """Call SIOCETHTOOL, and return the request as the kernel filled it in. Pad it for the answer.

    The ioctl takes only a name, which udev may give to another NIC at any time. So a write uses a
    name of our own, and a read is repeated if the name changed meanwhile.
    """
    if write:
        with temporary_name(host, ifindex) as name, host.inside():
            return _ioctl_by_name(name, request)
    with host.inside():
        for _ in range(3):
            name = _current_name(ifindex)
            try:
                answer = _ioctl_by_name(name, request)
            except OSError:
                if _current_name(ifindex) == name:
                    raise
            else:
                if _current_name(ifindex) == name:
                    return answer
    raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))


def _current_name(ifindex: int) -> str:
    try:
        return socket.if_indextoname(ifindex)
    except OSError:  # libc says ENXIO
        raise OSError(errno.ENODEV, os.strerror(errno.ENODEV)) from None


def _ioctl_by_name(name: str, request: bytes) -> bytes:
    buffer = array("B", request)
    ifreq = struct.pack("16sP", os.fsencode(name), buffer.buffer_info()[0])
    with socket.socket(socket.AF_UNIX) as handle:
        fcntl.ioctl(handle, _SIOCETHTOOL, ifreq.ljust(_IFREQ_SIZE, b"\0"))
    return buffer.tobytes()
