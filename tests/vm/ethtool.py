"""A NIC's settings under napictl's names, as ethtool, sysfs and the scheduler give them."""

import os
import re
from pathlib import Path

from tests.support import rawnetlink
from tests.vm.flows import ethtool

_LINES = {
    "-g": {"rx-ring": r"Current.*?\nRX:", "tx-ring": r"Current.*?\nTX:"},
    "-c": {f"{d}-{unit}": f"\n{d}-{unit}:" for d in ("rx", "tx") for unit in ("usecs", "frames")}
    | {"adaptive-rx": "Adaptive RX:", "adaptive-tx": r"Adaptive RX: \S+ +TX:"},
    "-k": {"gro": "generic-receive-offload:", "lro": "large-receive-offload:"},
}


def _policy(pid):
    if not pid:  # Linux 6.12 keeps a thread that was turned off, and later kernels don't
        return "normal"
    policy = os.sched_getscheduler(pid)
    return {os.SCHED_OTHER: "normal", os.SCHED_RR: "rr:{}", os.SCHED_FIFO: "{}"}[policy].format(
        os.sched_getparam(pid).sched_priority
    )


def nic_settings(name, keys=None):
    """Each as text. Where queues or threads differ, all their values."""
    found = {}
    for option, lines in _LINES.items():
        text = ethtool(option, name) if keys is None or lines.keys() & keys else ""
        matches = {key: re.search(rf"{line}\s+(\S+)", text, re.S) for key, line in lines.items()}
        found |= {key: match[1] for key, match in matches.items() if match}
    queues = list(Path("/sys/class/net", name, "queues").glob("rx-*"))
    masks = (int((queue / "rps_cpus").read_text().replace(",", ""), 16) for queue in queues)
    each = {
        "rps-cpus": (",".join(str(n) for n in range(64) if m >> n & 1) or "none" for m in masks),
        "rps-flow-count": ((queue / "rps_flow_cnt").read_text().strip() for queue in queues),
        "thread-priority": (_policy(napi.get("pid")) for napi in rawnetlink.napis(name)),
    }
    return found | {key: " ".join(sorted(set(values))) for key, values in each.items()}


def has(name, values):
    try:
        return values.items() <= nic_settings(name, values.keys()).items()
    except OSError:  # it is being reset
        return False
