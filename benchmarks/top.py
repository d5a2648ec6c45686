"""The share of one core that `top` takes on 64 queues. Run as root: make bench-top.

Everything happens in private namespaces. veth has neither IRQs nor per-queue counters, so `top`
has little to read and draw there. The simulated NIC adds both to that veth, with their cost.
"""

import os
import random
import struct
import sys
import time
from pathlib import Path
from unittest import mock

from benchmarks.figures import Table
from napictl.cli import main as napictl
from napictl.host.base import Entry
from napictl.host.live import LiveHost
from tests.support import running
from tests.support.namespaces import add_veth, private_namespaces
from tests.support.terminal import on_terminal

QUEUES = 64
TARGET = 0.03
SECONDS = 30
FIRST_IRQ = 10_000


def qstats_message(kind: int, queue: int) -> bytes:
    """Return a queue's statistics, with ten counters, as drivers report more than napictl reads."""
    values = {1: 2, 2: kind, 3: queue} | dict.fromkeys(range(8, 18), 2**40)
    body = b"".join(struct.pack("=HHQ", 12, number, value) for number, value in values.items())
    return struct.pack("IHHIII", 20 + len(body), 0, 0, 0, 0, 0) + body


class SimulatedNic(LiveHost):
    """A veth with the cost of a NIC: a message to decode and an IRQ's files for each queue."""

    messages = tuple(qstats_message(kind, queue) for kind in (0, 1) for queue in range(QUEUES))
    real_irq = min(name for name in os.listdir("/proc/irq") if name.isdigit())
    napi_ids: tuple[int, ...] = ()

    def netlink(self, kind: str, ifindex: int | None = None) -> list[Entry] | None:
        from napictl.host import netdev, netlink

        entries = super().netlink(kind, ifindex) or []
        if kind == "napi":
            self.napi_ids = tuple(entry["id"] for entry in entries)
            return [entry | {"irq": FIRST_IRQ + n} for n, entry in enumerate(entries)]
        if kind == "queue":
            return [entry | {"napi-id": self.napi_ids[entry["id"]]} for entry in entries]
        if kind == "qstats":
            decoded = (netlink.decode(netdev._StatisticsMessage, data) for data in self.messages)
            named = netdev._name_queue_types(
                list(map(netlink.attributes_of, decoded)), "queue-type"
            )
            return [entry | {"rx-packets": rising()} for entry in named]
        return entries

    def read(self, path: str) -> str | None:
        if not path.startswith(("/proc/irq/", "/sys/kernel/irq/")):
            return super().read(path)
        folder, _, name = path.rsplit("/", 2)
        text = super().read(f"{folder}/{self.real_irq}/{name}")
        return f"{rising()}{',1000' * (QUEUES - 1)}\n" if name == "per_cpu_count" else text


def rising() -> int:
    """Return a counter that grows by about 10,000 a second."""
    return int((time.monotonic() + random.random() / 2) * 10_000)


def cpu_seconds(pid: int) -> float:
    """Return the CPU time that a process has used."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def share_of_a_core(columns: int, lines: int, warm_up_s: int, expected: str) -> float:
    """Run `top` on a terminal of this size, and return its share of a core once warm."""
    with on_terminal("top", "v0", columns=columns, lines=lines) as screen:
        screen.wait_for(expected)
        marks = []
        for seconds in (warm_up_s, SECONDS):
            for _ in range(seconds * 10):
                time.sleep(0.1)
                screen.written()
            marks.append((cpu_seconds(screen.process.pid), time.monotonic()))
        screen.wait_for(expected)
    (used_before, before), (used_after, after) = marks
    return (used_after - used_before) / (after - before)


def main() -> int:
    table = Table("bench-top", "Device and terminal", "Share of a core", "Target")
    with private_namespaces():
        add_veth(queues=QUEUES)
        shares = {"veth, 80 x 24": share_of_a_core(80, 24, 2, "napi")}
        with mock.patch.object(running, "COMMAND", [sys.executable, "-m", "benchmarks.top"]):
            shares["Simulated NIC, 80 x 24"] = share_of_a_core(80, 24, 2, r"rx9 .*\dk")
            # Long enough for the charts to fill.
            shares["Simulated NIC, 200 x 75"] = share_of_a_core(200, 75, 60, r"rx63 .*\dk")
    for case, share in shares.items():
        table.judge(case, f"{share:.1%}", f"Under {TARGET:.0%}", share < TARGET)
    table.publish()
    return table.missed


if __name__ == "__main__":
    if sys.argv[1:2] == ["top"]:
        with mock.patch.object(LiveHost, "named", lambda _: SimulatedNic()):
            napictl()
    sys.exit(main())
