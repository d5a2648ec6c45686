"""Runs in a lab guest: memcached, and one `napictl tune` for each load."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.comparison.results import CPU, PRESETS, RATE, SATURATION, SHARES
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
    subprocess.run(["napictl", "set", DATA.name, "--tx-frames", "0"], check=True)
    DATA.configure()
    DATA.wait_ready()


def ask(rate: int, seconds: float, port: int = _PORT) -> list[str]:
    return [_ASK, CONTROL.peer, str(port), str(rate), str(seconds)]


def await_(what: str, command: list[str]) -> None:
    give_up = time.monotonic() + 60
    while subprocess.run(command, capture_output=True).returncode:
        if time.monotonic() > give_up:
            sys.exit(f"{what} did not start")
        time.sleep(0.2)


def _compare(pid: int, rounds: int, seconds: float, scale: int) -> dict[str, Any]:
    def tune(rate: int) -> dict[str, Any]:
        print(f"{rate} requests/s" if rate else "saturation", flush=True)
        argv = [
            "napictl",
            "tune",
            DATA.name,
            f"--pid={pid}",
            f"--presets={','.join(PRESETS)}",
            "--json",
        ]
        argv += [f"--rounds={rounds}", f"--scale={scale}", "--", *ask(rate, seconds)]
        report = json.loads(subprocess.check_output(argv))
        for preset in report["presets"]:
            served, cpu = (preset["summary"][metric]["median"] for metric in (RATE, CPU))
            print(f"{preset['name']}: {served:.0f} requests/s with {cpu:.0%} CPU", flush=True)
        return {"offered": rate, "tune": report}

    # Saturation comes first, as base's median there sets the other rates.
    peak = tune(0)
    capacity = peak["tune"]["presets"][0]["summary"][RATE]["median"]
    loads = {f"{share}%": tune(round(capacity * share / 100)) for share in SHARES}
    return loads | {SATURATION: peak}


def main() -> None:
    rounds, seconds, scale = int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
    build()
    silence_tx_interrupts()
    server = subprocess.Popen(["memcached", "-u", "nobody", "-t", "1", "-l", DATA.address])
    await_("memcached", ["memcping", f"--servers={DATA.address}"])
    load = f'exec "$LAB_EXCHANGE/load" {DATA.address} {CONTROL.peer} {_PORT}'
    with outside.start("sh", "-c", load, timeout=_LONGEST_S):
        await_("the load generator", ask(0, 0.1))
        loads = _compare(server.pid, rounds, seconds, scale)
    results = {
        "kernel": os.uname().release,
        "memcached": subprocess.check_output(["memcached", "-V"], text=True).split()[-1],
        "emulated": "QEMU Virtual CPU" in Path("/proc/cpuinfo").read_text(),
        "seconds": seconds,
        "scale": scale,
        "loads": loads,
    }
    (EXCHANGE / RESULTS).write_text(json.dumps(results))
    server.kill()


if __name__ == "__main__":
    main()
