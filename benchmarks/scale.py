"""What many devices and wide queue lists cost.

Run as root: make bench-scale. Everything happens in private namespaces, on veth. It exits with 1
if a target is missed.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.daemon import cpu_seconds
from benchmarks.figures import Table
from napictl.state.journal import Journal
from tests.support.daemons import NEVER, running_daemon, section, state
from tests.support.namespaces import add_veth, private_namespaces
from tests.support.rawnetlink import BASE, SUSPEND20, timings
from tests.support.running import eventually, napictl, spawn


def add_devices(count: int) -> None:
    for number in range(count):
        add_veth(f"d{number}", f"p{number}")
    write_profile(section("d*"))


def write_profile(text: str) -> None:
    os.makedirs("/run/napictl.d", exist_ok=True)
    Path("/run/napictl.d/50-bench.toml").write_text(text)


def first_repair_seconds(count: int) -> float:
    """CPU time from the daemon's start to the end of its first round."""
    with private_namespaces():
        add_devices(count)
        with running_daemon(interval=NEVER) as daemon:
            assert timings(f"d{count - 1}") == [SUSPEND20] * 4
            return cpu_seconds(daemon.process.pid)


def revert_delay_seconds(count: int, into_round_s: float) -> float:
    """How late a revert is that falls due while the daemon repairs every device."""
    with private_namespaces():
        add_devices(count)
        add_veth()
        napictl("set", "v0", "--preset", "defer50", "--revert-after", "3")
        due = Journal().deadline().deadline_ns / 1e9
        time.sleep(due - into_round_s - time.monotonic())
        with running_daemon(interval=NEVER, wait=False):
            eventually(lambda: timings("v0") == [BASE] * 4)
            delay = time.monotonic() - due
            eventually(state)
            return delay


def queue_list_megabytes(ids: str) -> float:
    with private_namespaces():
        add_veth()
        write_profile(section("v0") + f'[[device.queue]]\nids = "{ids}"\npreset = "base"\n' * 10)
        process = spawn("diff", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        with process:
            peak = 0
            while process.poll() is None:  # not ru_maxrss, which starts at this process's size
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = int(status.partition("VmHWM:")[2].split()[0]) if "VmHWM" in status else peak
        return peak * 1024 / 1e6


def main() -> int:
    table = Table("bench-scale", "Measure", "Result", "Target", "Method")
    few, many = first_repair_seconds(25), first_repair_seconds(200)
    delays = [revert_delay_seconds(200, step / 4) for step in range(2, 7)]
    real, wide = queue_list_megabytes("0-3"), queue_list_megabytes("0-65535")
    method = f"From the daemon's start to the end of its first round; 25 take {few:.2f} s"
    table.under("First repair of 200 devices", many, 2, "s of CPU", method)
    table.under("A revert that falls due meanwhile", max(delays), 1, "s late", "Worst of 5")
    method = f'Peak of `diff`; with `"0-3"` it is {real:.1f} MB'
    table.under('Ten blocks of `ids = "0-65535"`', wide, real * 1.1, "MB", method)
    table.publish()
    return table.missed


if __name__ == "__main__":
    sys.exit(main())
