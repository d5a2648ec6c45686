"""Receive offloads: GRO in the kernel, and LRO in the NIC."""

from collections.abc import Mapping

from napictl.core.changes import Address
from napictl.core.model import Device, Subject
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import Disturbance, Limit
from napictl.kinds.driver import DriverKind

GRO = Setting("gro", "Merge received packets in the kernel.", "", "choice", choices=("off", "on"))
LRO = GRO._replace(name="lro", help="Merge them in the NIC. Resets most NICs.")

_GRO_RESETS = ("bnx2x", "bnxt_en", "qede")  # their hardware GRO follows it
_LRO_RESETS_NOT = ("vmxnet3",)


class Features(DriverKind):
    settings = (GRO, LRO)
    group = "features"
    ignored = "the kernel overruled it, as for LRO with XDP, without RX checksums, or in a bond"

    def get(self, host: Host, device: Device, setting: str) -> Value | None:
        active = host.entry("features", device.ifindex).get("active")
        return None if active is None else "on" if f"rx-{setting}" in active else "off"

    def limit(self, host: Host, device: Device, setting: str) -> Limit:
        changeable = host.entry("features", device.ifindex).get("hw", ())
        return Limit(fixed=f"rx-{setting}" not in changeable)

    def disturbs(self, subject: Subject, setting: str) -> Disturbance | None:
        assert isinstance(subject, Device)
        if setting == LRO.name:
            return None if subject.driver in _LRO_RESETS_NOT else "reset"
        if subject.driver == "veth":
            return "napis"
        return "reset" if subject.driver in _GRO_RESETS else None

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        wanted = {f"rx-{setting}": value == "on" for setting, value in values.items()}
        before = host.entry("features", address.ifindex).get("wanted", ())
        host.netlink_set("features", {"ifindex": address.ifindex, "wanted": wanted})
        # The kernel keeps a wish that it overrules, and would grant it later, after our rollback.
        active = host.entry("features", address.ifindex).get("active", ())
        if back := {name: name in before for name, on in wanted.items() if on != (name in active)}:
            host.netlink_set("features", {"ifindex": address.ifindex, "wanted": back})
