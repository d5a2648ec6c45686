"""The kernel's own controls and counters, for the tests of the series."""

import subprocess
from pathlib import Path

from tests.support import rawnetlink

SYSFS = {"defer_hard_irqs": "napi_defer_hard_irqs", "gro_flush_timeout": "gro_flush_timeout"}
OFF = {"defer_hard_irqs": 0, "gro_flush_timeout": 0, "irq_suspend_timeout": 0}
NETDEVSIM = Path("/sys/bus/netdevsim")


def sh(command):
    subprocess.run(command.split(), check=True, capture_output=True)


def sysfs(ifname, setting):
    return Path("/sys/class/net", ifname, SYSFS[setting])


def settings(napi):
    return {name: napi[name] for name in OFF}


def distinct(n):
    """Settings that differ from each other and from those of any other n."""
    return {name: 1000 * (n + 1) + offset for offset, name in enumerate(OFF)}


def rx_napis(ifname):
    """The NAPI of each RX queue, in queue order."""
    queues = sorted((q["id"], q["napi_id"]) for q in rawnetlink.queues(ifname) if q["type"] == 0)
    return [rawnetlink.napi_get(napi_id) for _, napi_id in queues]


def reset(ifname):
    for setting in SYSFS:
        sysfs(ifname, setting).write_text("0")
    for napi in rawnetlink.napis(ifname):
        rawnetlink.napi_set(napi["id"], **OFF)


def busy_polled():
    lines = Path("/proc/net/netstat").read_text().splitlines()
    names, values = (line.split() for line in lines if line.startswith("TcpExt:"))
    return int(values[names.index("BusyPollRxPackets")])


def add_netdevsim(number, ports, queues):
    """Return the names of the new device's interfaces."""
    (NETDEVSIM / "new_device").write_text(f"{number} {ports} {queues}")
    return sorted(path.name for path in NETDEVSIM.glob(f"devices/netdevsim{number}/net/*"))


def delete_netdevsim(number):
    (NETDEVSIM / "del_device").write_text(str(number))
