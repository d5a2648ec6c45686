"""The number of descriptors in each RX and each TX ring."""

from collections.abc import Mapping
from typing import Any

from napictl.core.changes import Address, Change
from napictl.core.model import Device, Subject
from napictl.core.plan import Plan
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import HostView, Limit
from napictl.kinds.driver import DriverKind, lacks

RX_RING = Setting(
    "rx-ring",
    "Size of each RX ring. Resets the NIC.",
    minimum=1,
    words=("max",),
    usually_resets=True,
)
TX_RING = RX_RING._replace(name="tx-ring", help="Size of each TX ring. Resets the NIC.")

_ATTRIBUTES = {RX_RING.name: "rx", TX_RING.name: "tx"}


class Rings(DriverKind):
    """The RX and TX ring sizes."""

    settings = (RX_RING, TX_RING)
    group = "rings"

    def get(self, host: Host, device: Device, setting: str) -> Value | None:
        lacks(host, device, "ring-resizing")  # a snapshot keeps only what is read
        size: int | None = host.entry("rings", device.ifindex).get(_ATTRIBUTES[setting])
        return size

    def limit(self, host: Host, device: Device, setting: str) -> Limit:
        most = host.entry("rings", device.ifindex).get(f"{_ATTRIBUTES[setting]}-max")
        return Limit(most, fixed=lacks(host, device, "ring-resizing"))

    def resolve(
        self, plan: Plan, view: HostView, subject: Subject, setting: str, given: Any
    ) -> Value:
        assert isinstance(subject, Device)
        most = self.limit(view.host, subject, setting).most if given == "max" else None
        return most or given

    def refusal(self, host: Host, device: Device, change: Change) -> tuple[str, str] | None:
        size = change.new
        if refusal := super().refusal(host, device, change):
            return refusal
        if not isinstance(size, int):
            return f"{device.name}: its driver tells no limit of {change.setting}", "give a number"
        # It fails only after it has reset a queue, and some kernels then report success.
        if size.bit_count() > 1 and lacks(host, device, "any-ring-size"):
            message = f"{device.name}: {change.setting} must be a power of two, not {size}"
            return message, f"ask for {1 << size.bit_length() - 1} or {1 << size.bit_length()}"
        return None

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        sizes = {_ATTRIBUTES[setting]: size for setting, size in values.items()}
        host.netlink_set("rings", {"ifindex": address.ifindex, **sizes})

    def is_rounding(self, change: Change, found: Value) -> bool:
        """True if the size moved the right way, or is near the wanted one.

        Drivers round up to a multiple or a power of two, and a little down at their limit.
        """
        old, new, size = int(change.old), int(change.new or 0), int(found)
        if size != old and (size > old) == (new > old):
            return True
        return 0 < size - new < min(size & -size, new) or 0 < new - size <= new // 32
