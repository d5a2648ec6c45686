"""RSS and flow rules as ethtool reports them, and the queues that packets really reach."""

import re
import socket
import subprocess

from tests.vm.knobs import rx_napis

SO_INCOMING_NAPI_ID = 56


def ethtool(*words):
    """Empty where the driver lacks it."""
    return subprocess.run(["ethtool", *words], capture_output=True, text=True).stdout


def table(name):
    rows = re.findall(r"^ *\d+:((?: +\d+)+) *$", ethtool("-x", name), re.M)
    return [int(queue) for row in rows for queue in row.split()]


def udp_ports(name):
    """The IP versions whose UDP ports are hashed."""
    return {v for v in (4, 6) if "L4 bytes" in ethtool("-n", name, "rx-flow-hash", f"udp{v}")}


def rules(name):
    """The destination port and the queue, by location."""
    pattern = r"Filter: (\d+).*?Dest port: (\d+).*?Direct to queue (\d+)"
    found = re.findall(pattern, ethtool("-n", name), re.S)
    return {int(location): (int(port), int(queue)) for location, port, queue in found}


def everything(name):
    [ntuple] = re.findall("ntuple-filters: (.*)", ethtool("-k", name))
    return table(name), udp_ports(name), rules(name), ntuple


def queues_of(name, sockets):
    numbers = {napi["id"]: queue for queue, napi in enumerate(rx_napis(name))}
    return {numbers[s.getsockopt(socket.SOL_SOCKET, SO_INCOMING_NAPI_ID)] for s in sockets}
