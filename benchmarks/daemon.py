"""What the daemon costs when idle, whether it leaks, and how soon it repairs.

Run as root: make bench-daemon. Everything happens in private namespaces, on a veth of 64 queues.
It takes about eight minutes, and exits with 1 if a target is missed.
"""

import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.figures import Table
from napictl.daemon.schedule import SETTLING_S
from tests.support.daemons import overwrite, section, state
from tests.support.namespaces import add_veth, flap, private_namespaces, sh
from tests.support.rawnetlink import SUSPEND20, timings
from tests.support.running import eventually, spawn

QUEUES = 64
IDLE_S = 98  # a whole number of the daemon's intervals
FLAPS, WARM_UP_FLAPS = 1000, 50
Disturbance = Callable[[], object]


def cpu_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def megabytes(pid: int, key: str = "VmRSS") -> float:
    found = re.search(rf"{key}:\s*([0-9]+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6


def repair_seconds(disturb: Disturbance) -> float:
    """From the return of the disturbing command until every NAPI reads back right."""
    disturb()
    start = time.monotonic()
    while timings("v0") != [SUSPEND20] * QUEUES:
        if time.monotonic() - start > 60:
            sys.exit(f"the daemon made no repair: {state()}")
        time.sleep(0.005)
    return time.monotonic() - start


def change_channels() -> None:
    """As another program would, behind the daemon's back."""
    for count in (QUEUES // 2, QUEUES):
        sh(f"ethtool -L v0 rx {count} tx {count}")


def recreate() -> None:
    """veth has no driver to rebind; this too gives a new device under the old name."""
    sh("ip link del v0")
    add_veth(queues=QUEUES)


def overwrite_silently() -> None:
    """Just after a round, which is the worst case, and so rarely that the daemon sees no rival."""
    flap("v0")
    time.sleep(SETTLING_S + 0.2)
    overwrite("v0")


def idle(table: Table, pid: int) -> None:
    time.sleep(4)
    before = cpu_seconds(pid)
    time.sleep(IDLE_S)
    share = (cpu_seconds(pid) - before) / IDLE_S * 100
    method = f"Run time in `/proc/PID/schedstat`, over {IDLE_S} s"
    table.under("Idle CPU", share, 0.5, "% of a core", method)
    table.under("Peak memory", megabytes(pid, "VmHWM"), 60, "MB", "`VmHWM` after that")


def repairs(table: Table, title: str, disturb: Disturbance, count: int, limit_s: float) -> None:
    times = []
    for _ in range(count):
        time.sleep(random.uniform(0.3, 1.0))
        times.append(repair_seconds(disturb))
    method = f"Worst of {count}; the median is {statistics.median(times):.2f} s"
    table.under(f"Repair after {title}", max(times), limit_s, "s", method)


def growth(table: Table, pid: int) -> None:
    """Each flap waits for its repair, so the daemon does the whole work every time."""
    sizes = []
    for count in (WARM_UP_FLAPS, FLAPS):
        for _ in range(count):
            repair_seconds(lambda: flap("v0"))
        sizes.append(megabytes(pid))
    method = f"`VmRSS` before and after {FLAPS:,} flaps, each one repaired"
    table.under("Growth", sizes[1] - sizes[0], 1, "MB", method)


def main() -> int:
    table = Table("bench-daemon", "Measure", "Result", "Target", "Method")
    with private_namespaces(), tempfile.NamedTemporaryFile("w") as profile:
        add_veth(queues=QUEUES)
        print(section("v0"), file=profile, flush=True)
        with spawn("daemon", profile.name, stdout=None, stderr=subprocess.DEVNULL) as daemon:
            try:
                eventually(state)
                idle(table, daemon.pid)
                repairs(table, "a link flap", lambda: flap("v0"), 20, 1)
                repairs(table, "a change of channels", change_channels, 20, 1)
                repairs(table, "the device is created anew", recreate, 20, 10)
                repairs(table, "a sysfs overwrite", overwrite_silently, 4, 10)
                growth(table, daemon.pid)
            finally:
                daemon.terminate()
    table.publish()
    return table.missed


if __name__ == "__main__":
    sys.exit(main())
