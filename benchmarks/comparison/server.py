"""memcached with one worker, and `napictl tune` on it: in a lab guest, or on real hardware."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from benchmarks.comparison.results import CPU, METRICS, RATE, Run


class Method(NamedTuple):
    rounds: int
    seconds: float  # of load in each run
    scale: int  # the factor for every timeout


def await_(what: str, command: Sequence[str]) -> None:
    give_up = time.monotonic() + 60
    while subprocess.run(command, capture_output=True).returncode:
        if time.monotonic() > give_up:
            sys.exit(f"{what} did not start")
        time.sleep(0.2)


def version() -> str:
    return subprocess.check_output(["memcached", "-V"], text=True).split()[-1]


@contextmanager
def memcached(address: str) -> Iterator[int]:
    with subprocess.Popen(["memcached", "-u", "nobody", "-t", "1", "-l", address]) as server:
        try:
            await_("memcached", ["memcping", f"--servers={address}"])
            if server.poll() is not None:
                sys.exit(f"another memcached listens on {address}")
            yield server.pid
        finally:
            server.kill()


def tune(
    device: str, pid: int, presets: Sequence[str], method: Method, load: Sequence[str]
) -> list[Run]:
    argv = ["napictl", "tune", device, f"--pid={pid}", f"--presets={','.join(presets)}", "--json"]
    argv += [f"--rounds={method.rounds}", f"--scale={method.scale}", "--", *load]
    runs = []
    for preset in json.loads(subprocess.check_output(argv))["presets"]:
        served, cpu = (preset["summary"][metric]["median"] for metric in (RATE, CPU))
        print(f"{preset['name']}: {served:.0f} requests/s with {cpu:.0%} CPU", flush=True)
        runs += [{"preset": preset["name"], **{m: r[m] for m in METRICS}} for r in preset["runs"]]
    return runs
