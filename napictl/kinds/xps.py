"""The CPUs that send through a TX queue."""

from collections.abc import Mapping

from napictl.core.changes import Address
from napictl.core.cpuset import format_cpus, format_mask, read_list
from napictl.core.model import Device, Queue
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.scopes import QueueKind

XPS_CPUS = Setting("xps-cpus", syntax="cpus")


class XpsCpus(QueueKind):
    """The XPS map of each TX queue. `pin` and a profile's `cpus` set it."""

    settings = (XPS_CPUS,)
    options = ()
    direction = "tx"
    group = "cpus"
    kept_after_undo = False

    def get(self, host: Host, device: Device, queue: Queue, setting: str) -> Value | None:
        return format_cpus(queue.cpu_map)

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        mask = format_mask(read_list(values[XPS_CPUS.name]) or ())
        host.write(f"queues/tx-{address.queue}/xps_cpus", mask, address.ifindex)
