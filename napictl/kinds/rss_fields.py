"""Whether RSS hashes the ports of UDP, or only its addresses."""

import errno
import re
from collections.abc import Mapping, Sequence

from napictl.core.changes import Address, Change
from napictl.core.errors import Failure
from napictl.core.model import Device
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import ExportedSection, HostView
from napictl.kinds.rss import needs_table_rewrite, read_rss
from napictl.kinds.scopes import DeviceKind

RSS_UDP_PORTS = Setting(
    "rss-udp-ports", "Whether RSS hashes UDP ports.", syntax="choice", choices=("off", "on")
)

_BITS = {"s": 0x10, "d": 0x20, "f": 0x40, "n": 0x80}  # RXH_*, by ethtool's letters
_LETTERS = {"off": "sd", "on": "sdfn"}


def _fields(host: Host, ifindex: int | None) -> dict[str, int]:
    entries = host.netlink("flow-hash", ifindex) or ()
    return {flow: entry[flow] for entry in entries for flow in ("udp4", "udp6") if flow in entry}


def _letters(fields: int) -> str:
    return "".join(letter for letter, bit in _BITS.items() if fields & bit)


class RssUdpPorts(DeviceKind):
    """The fields of UDP packets that RSS hashes."""

    settings = (RSS_UDP_PORTS,)
    kept_after_undo = False

    def get(self, host: Host, device: Device, setting: str) -> Value | None:
        """Return "on" or "off", or else a text such as "udp4=sdfn,udp6=sd" for undo to restore."""
        if len(device.rx) < 2 and not host.netlink("rss", device.ifindex):
            return None  # some drivers report fields, but have no RSS
        found = {flow: _letters(fields) for flow, fields in _fields(host, device.ifindex).items()}
        if not any(found.values()):
            return None  # others then report that they hash nothing
        words = (word for word, letters in _LETTERS.items() if set(found.values()) == {letters})
        return next(words, ",".join(f"{flow}={letters}" for flow, letters in found.items()))

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        value = str(values[RSS_UDP_PORTS.name])
        mixed = dict(re.findall(r"(\w+)=(\w*)", value))
        for flow, old in _fields(host, address.ifindex).items():
            letters = _LETTERS.get(value) or mixed.get(flow, _letters(old))
            new = old & ~sum(_BITS.values()) | sum(_BITS[letter] for letter in letters)
            if new != old:
                host.netlink_set("flow-hash", {"ifindex": address.ifindex, flow: new})
        if (rss := read_rss(host, address.ifindex)) and needs_table_rewrite(host, rss):
            rss.write(host, rss.table)

    def explain(self, error: OSError, change: Change, settings: Sequence[str]) -> Failure:
        if error.errno == errno.EOPNOTSUPP:
            message = (
                f"{change.name}: its driver reports {change.setting}, but doesn't let it be changed"
            )
            return Failure(message, "leave it out for this NIC")
        return super().explain(error, change, settings)

    def export(self, section: ExportedSection, view: HostView, device: Device) -> None:
        for place in view.places(device, RSS_UDP_PORTS.name):
            if place.value in _LETTERS:
                section.keys[RSS_UDP_PORTS.name] = str(place.value)
            else:
                section.omissions.append(f"{device.name} hashes UDP unevenly ({place.value})")
