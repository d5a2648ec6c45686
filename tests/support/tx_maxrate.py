"""A setting that only the tests have. It is all that a new setting of each queue should take."""

from collections.abc import Mapping

from napictl.core.changes import Address
from napictl.core.model import Device, Queue
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.scopes import QueueKind


class TxMaxRate(QueueKind):
    settings = (Setting("tx-maxrate", "Highest rate of each TX queue, in Mb/s."),)
    direction = "tx"

    def get(self, host: Host, device: Device, queue: Queue, setting: str) -> Value | None:
        return host.read_int(f"{device.path}/queues/tx-{queue.id}/tx_maxrate")

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        file = f"queues/tx-{address.queue}/tx_maxrate"
        host.write(file, str(values["tx-maxrate"]), address.ifindex)
