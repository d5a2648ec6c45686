"""Interrupt coalescing in the NIC, under ethtool's names."""

import errno
from collections.abc import Mapping

from napictl.core.changes import Address, Change
from napictl.core.commands import ip_link_set
from napictl.core.errors import Failure
from napictl.core.model import Device, Subject
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import Disturbance, Limit, Section, View
from napictl.kinds.driver import DriverKind, virtio_lacks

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

# The settings for which a driver's set_coalesce may restart its queues.
_RESETTING = {
    "fsl_enetc": _BY_NAME.keys(),
    "ixgbe": {"rx-usecs", "tx-usecs"},
    "mlx5_core": {"adaptive-rx", "adaptive-tx"},
}
_VIRTIO_VQ_NOTF_COAL, _VIRTIO_NOTF_COAL = 52, 53
_NEEDS_LINK_DOWN = f"its driver turns {TX_FRAMES.name} to or from 0 only while the link is down"


class Coalescing(DriverKind):
    settings = tuple(_ATTRIBUTES)
    group = "coalescing"

    def get(self, host: Host, device: Device, setting: str) -> Value | None:
        entry = host.entry("coalesce", device.ifindex)
        return _BY_NAME[setting].from_kernel(entry.get(_ATTRIBUTES[_BY_NAME[setting]]))

    def limit(self, host: Host, device: Device, setting: str) -> Limit:
        """ethtool has no way to tell them."""
        bit = _VIRTIO_VQ_NOTF_COAL if setting.startswith("adaptive") else _VIRTIO_NOTF_COAL
        if virtio_lacks(host, device, bit):
            return Limit(1) if setting == TX_FRAMES.name else Limit(fixed=True)
        return Limit()

    def disturbs(self, subject: Subject, setting: str) -> Disturbance | None:
        assert isinstance(subject, Device)
        return "reset" if setting in _RESETTING.get(subject.driver or "", ()) else None

    def refusal(self, host: Host, device: Device, change: Change) -> tuple[str, str] | None:
        if refusal := super().refusal(host, device, change):
            return refusal
        switches_tx_napi = change.setting == TX_FRAMES.name and 0 in (change.old, change.new)
        if switches_tx_napi and device.driver == "virtio_net" and device.up:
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
        """NICs count in steps of 2us or so, or keep a rate and divide by it."""
        old, new = change.old, change.new
        if not (isinstance(old, int) and isinstance(new, int) and isinstance(found, int)):
            return False
        if found != old and (found > old) == (new > old):
            return True
        return abs(found - new) <= new // 100 or (new > 2 and found == new & ~1)

    def explain(self, error: OSError, change: Change, settings: str) -> Failure:
        """An undo gets here without a review."""
        if error.errno == errno.EBUSY and TX_FRAMES.name in settings:
            return Failure(f"{change.name}: {_NEEDS_LINK_DOWN}", _take_it_down(change.name))
        failure = super().explain(error, change, settings)
        if error.errno in (errno.EINVAL, errno.ERANGE, errno.EOPNOTSUPP):
            failure.hint = (
                "drivers don't tell these limits; try another value, or turn adaptive-rx and "
                "adaptive-tx off with it. The kernel's log (dmesg) may say more"
            )
        return failure

    def export(self, section: Section, view: View, device: Device) -> None:
        super().export(section, view, device)
        for direction in ("rx", "tx"):  # drivers refuse numbers while they choose them themselves
            if section.keys.get(f"adaptive-{direction}") == "on":
                section.keys.pop(f"{direction}-usecs", None)
                section.keys.pop(f"{direction}-frames", None)


def _take_it_down(name: str) -> str:
    down = ip_link_set(name, "down")
    return f"from the console, run '{down}', repeat this, and bring the link up"
