"""Interrupt coalescing in the NIC, under ethtool's names."""

import errno
from collections.abc import Mapping, Sequence

from napictl.core.changes import Address, Change
from napictl.core.commands import ip_link_set
from napictl.core.errors import Failure
from napictl.core.model import Device
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import ExportedSection, HostView, Limit
from napictl.kinds.driver import DriverKind, lacks
from napictl.nic.drivers import lookup

_SWITCH = Setting("", syntax="choice", choices=("off", "on"))
TX_FRAMES = Setting("tx-frames", "Packets before a TX interrupt.")
_ATTRIBUTES = {
    Setting("rx-usecs", "Microseconds before an RX interrupt."): "rx-usecs",
    Setting("tx-usecs", "Microseconds before a TX interrupt."): "tx-usecs",
    Setting("rx-frames", "Packets before an RX interrupt."): "rx-max-frames",
    TX_FRAMES: "tx-max-frames",
    _SWITCH._replace(name="adaptive-rx", help="Let the driver tune RX delays."): "use-adaptive-rx",
    _SWITCH._replace(name="adaptive-tx", help="Let the driver tune TX delays."): "use-adaptive-tx",
}
_BY_NAME = {setting.name: setting for setting in _ATTRIBUTES}

_NEEDS_LINK_DOWN = f"its driver turns {TX_FRAMES.name} to or from 0 only while the link is down"


class Coalescing(DriverKind):
    """How long a NIC waits, and for how many packets, before it interrupts."""

    settings = tuple(_ATTRIBUTES)
    group = "coalescing"

    def get(self, host: Host, device: Device, setting: str) -> Value | None:
        entry = host.entry("coalesce", device.ifindex)
        return _BY_NAME[setting].from_kernel(entry.get(_ATTRIBUTES[_BY_NAME[setting]]))

    def limit(self, host: Host, device: Device, setting: str) -> Limit:
        """Return the limits that a hypervisor is known to impose. ethtool tells none."""
        is_switch = bool(_BY_NAME[setting].choices)
        if lacks(host, device, "adaptive-coalescing" if is_switch else "coalescing"):
            return Limit(1) if setting == TX_FRAMES.name else Limit(fixed=True)
        return Limit()

    def refusal(self, host: Host, device: Device, change: Change) -> tuple[str, str] | None:
        if refusal := super().refusal(host, device, change):
            return refusal
        switches_tx_napi = change.setting == TX_FRAMES.name and 0 in (change.old, change.new)
        if switches_tx_napi and device.up and lookup(device.driver).tx_frames_needs_link_down:
            return f"{device.name}: {_NEEDS_LINK_DOWN}", _take_it_down(device.name)
        return None

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        numbers = {
            attribute: setting.to_kernel(values[setting.name])
            for setting, attribute in _ATTRIBUTES.items()
            if setting.name in values
        }
        host.netlink_set("coalesce", {"ifindex": address.ifindex, **numbers})

    def is_rounding(self, change: Change, found: Value) -> bool:
        """True if the value moved the right way, or is within the NIC's precision.

        NICs count in steps of 2us or so, or keep a rate and divide by it.
        """
        old, new = change.old, change.new
        if not (isinstance(old, int) and isinstance(new, int) and isinstance(found, int)):
            return False
        if found != old and (found > old) == (new > old):
            return True
        return abs(found - new) <= new // 100 or (new > 2 and found == new & ~1)

    def explain(self, error: OSError, change: Change, settings: Sequence[str]) -> Failure:
        """Name the cause, even one that `refusal` knows: an undo writes without a review."""
        if error.errno == errno.EBUSY and TX_FRAMES.name in settings:
            return Failure(f"{change.name}: {_NEEDS_LINK_DOWN}", _take_it_down(change.name))
        failure = super().explain(error, change, settings)
        if error.errno in (errno.EINVAL, errno.ERANGE, errno.EOPNOTSUPP):
            failure.hint = (
                "drivers don't tell these limits; try another value, or turn adaptive-rx and "
                "adaptive-tx off with it. The kernel's log (dmesg) may say more"
            )
        return failure

    def export(self, section: ExportedSection, view: HostView, device: Device) -> None:
        super().export(section, view, device)
        for direction in ("rx", "tx"):  # drivers refuse numbers while they choose them themselves
            if section.keys.get(f"adaptive-{direction}") == "on":
                section.keys.pop(f"{direction}-usecs", None)
                section.keys.pop(f"{direction}-frames", None)


def _take_it_down(name: str) -> str:
    down = ip_link_set(name, "down")
    return f"from the console, run '{down}', repeat this, and bring the link up"
