"""The CPUs that send through a TX queue."""

from collections.abc import Iterable, Mapping

from napictl.core.changes import Address, Place
from napictl.core.cpuset import format_cpus, format_mask, read_list
from napictl.core.model import Device, Subject
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import Kind, View
from napictl.kinds.queues import queue_address, queue_slots

XPS_CPUS = Setting("xps-cpus", syntax="cpus")


class XpsCpus(Kind):
    settings = (XPS_CPUS,)
    group = "cpus"
    kept_after_undo = False

    def read(self, view: View, subject: Subject, setting: str) -> Iterable[Place]:
        assert isinstance(subject, Device)
        for tx in subject.tx.values():
            yield Place(queue_address(subject, [tx]), queue_slots([tx]), format_cpus(tx.steering))

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        mask = format_mask(read_list(values[XPS_CPUS.name]) or ())
        host.write(f"queues/tx-{address.queue}/xps_cpus", mask, address.ifindex)
