"""Receive offloads: GRO in the kernel, and LRO in the NIC."""

from collections.abc import Mapping

from napictl.core.changes import Address
from napictl.core.model import Device
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import Limit
from napictl.kinds.driver import DriverKind

GRO = Setting("gro", "Merge received packets in the kernel.", "", "choice", choices=("off", "on"))
LRO = GRO._replace(
    name="lro", help="Merge packets in the NIC. Resets most NICs.", usually_resets=True
)


class Features(DriverKind):
    """GRO and LRO. `get`, `limit` and `write` take any of ethtool's `rx-` features."""

    settings = (GRO, LRO)
    group = "features"
    ignored_hint = (
        "the kernel overruled it, as for LRO with XDP, without RX checksums, or in a bond"
    )

    def get(self, host: Host, device: Device, setting: str) -> Value | None:
        active = host.entry("features", device.ifindex).get("active")
        return None if active is None else "on" if f"rx-{setting}" in active else "off"

    def limit(self, host: Host, device: Device, setting: str) -> Limit:
        changeable = host.entry("features", device.ifindex).get("hw", ())
        return Limit(fixed=f"rx-{setting}" not in changeable)

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        wanted = {f"rx-{setting}": value == "on" for setting, value in values.items()}
        before = host.entry("features", address.ifindex).get("wanted", ())
        host.netlink_set("features", {"ifindex": address.ifindex, "wanted": wanted})
        # The kernel keeps a wish that it overrules, and would grant it later, after our rollback.
        active = host.entry("features", address.ifindex).get("active", ())
        if back := {name: name in before for name, on in wanted.items() if on != (name in active)}:
            host.netlink_set("features", {"ifindex": address.ifindex, "wanted": back})
