"""Runs in a lab guest: one `napictl tune` for each rate."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.comparison import server
from tests.lab.events import EXCHANGE
from tests.lab.guest import outside
from tests.lab.guest.nics import NICS

RESULTS = "comparison.json"
DATA, CONTROL = NICS["virtio_net"], NICS["e1000e"]  # so that no preset delays an order
_PORT = 7000
_ASK = "/run/ask"
_LONGEST_S = 3600


def build() -> None:
    for name in ("load", "ask"):
        source = f"benchmarks/comparison/{name}.c"
        outside.run("sh", "-c", f'gcc -O2 -Wall -static -o "$LAB_EXCHANGE/{name}" {source} -lm')
    shutil.copy(EXCHANGE / "ask", _ASK)


def silence_tx_interrupts() -> None:
    """The published NIC completes TX in the RX NAPI, so its presets cover every interrupt.

    virtio-net has a NAPI and an IRQ for TX that no preset reaches, unless they are turned off.
    """
    subprocess.run(["ip", "link", "set", DATA.name, "down"], check=True)
    subprocess.run(["ethtool", "-C", DATA.name, "tx-frames", "0"], check=True)
    DATA.configure()
    DATA.wait_ready()


def ask(rate: int, seconds: float, port: int = _PORT) -> list[str]:
    return [_ASK, CONTROL.peer, str(port), str(rate), str(seconds)]


def main() -> None:
    presets, rates, fields = json.loads(sys.argv[1])
    method = server.Method(*fields)
    build()
    silence_tx_interrupts()
    load = f'exec "$LAB_EXCHANGE/load" {DATA.address} {CONTROL.peer} {_PORT}'
    with server.memcached(DATA.address) as pid, outside.start("sh", "-c", load, timeout=_LONGEST_S):
        server.await_("the load generator", ask(0, 0.1))
        runs = [
            {"offered": rate, **run}
            for rate in rates
            for run in server.tune(DATA.name, pid, presets, method, ask(rate, method.seconds))
        ]
    results = {
        "kernel": os.uname().release,
        "memcached": server.version(),
        "emulated": "QEMU Virtual CPU" in Path("/proc/cpuinfo").read_text(),
        "runs": runs,
    }
    (EXCHANGE / RESULTS).write_text(json.dumps(results))


if __name__ == "__main__":
    main()
