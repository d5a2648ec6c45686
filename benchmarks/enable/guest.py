"""Runs in a lab guest: each server in each set-up, at the same offered loads, in turns."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from benchmarks.comparison.guest import CONTROL, DATA, ask, build, silence_tx_interrupts
from benchmarks.comparison.server import await_
from benchmarks.enable.report import RESULTS, SETUPS, SHARES
from tests.lab.events import EXCHANGE
from tests.lab.guest import outside
from tests.support import steered
from tests.support.running import napictl
from tests.vm.irqs import counts, vectors

WORKERS = 2
_ports = count(7001)


def _rx_interrupts() -> int:
    return sum(sum(counts(irq)) for name, irq in vectors(DATA).items() if "input" in name)


@contextmanager
def _connected(server: steered.Server) -> Iterator[int]:
    """64 new connections. Gives the port at which their generator takes orders."""
    port = next(_ports)
    load = f'exec "$LAB_EXCHANGE/load" {DATA.address} {CONTROL.peer} {port} {server.protocol}'
    with outside.start("sh", "-c", load, timeout=600) as running:
        await_("the load generator", ask(0, 0.3, port))
        yield port
        running.stop()


@contextmanager
def _set_up(name: str, setup: str, scale: int) -> Iterator[int]:
    preset = ("--preset", f"suspend{20 * scale}")
    by_napi = "" if setup == "unsteered" else "-N{}"
    start = steered.nginx(WORKERS) if name == "nginx" else steered.memcached(WORKERS, by_napi)
    with start as server:
        if setup == "unsteered":
            napictl("set", DATA.name, *preset)
            for pid in {pid for pid, _ in server.epolls()}:
                napictl("app", "set", "--pid", pid, *preset)
        if setup == "enable" and name == "nginx":  # before the connections, which it then steers
            napictl("enable", DATA.name, *server.named, *preset)
        with _connected(server) as port:
            if setup == "enable" and name == "memcached":  # which shows its threads' queues
                with subprocess.Popen(ask(300, 9, port), stdout=subprocess.DEVNULL):
                    napictl("enable", DATA.name, *server.named, *preset)
            if setup == "enable":
                assert steered.has_one_napi_each(server, WORKERS)
            if setup != "base":
                napictl("set", DATA.name, "--irq-suspend-timeout", f"{20 * scale}ms")
            yield port
        while napictl("status", "--json").json["transactions"]:
            napictl("undo")


def _run(port: int, rate: int, seconds: float) -> dict[str, float]:
    before = _rx_interrupts()
    report = json.loads(subprocess.check_output(ask(rate, seconds, port)))
    return {**report, "rx_interrupts": _rx_interrupts() - before}


def _compare(name: str, rounds: int, seconds: float, scale: int) -> list[dict[str, Any]]:
    with _set_up(name, "base", scale) as port:
        peaks = sorted(_run(port, 0, seconds)["requests_per_second"] for _ in range(3))
    rates = [*(round(peaks[1] * share / 100) for share in SHARES), 0]
    runs = []
    for number in range(rounds):
        for setup in (*SETUPS[number % 3 :], *SETUPS[: number % 3]):
            with _set_up(name, setup, scale) as port:
                own = [{"offered": rate, **_run(port, rate, seconds)} for rate in rates]
            print(name, setup, [round(run["requests_per_second"]) for run in own], flush=True)
            runs += [{"server": name, "setup": setup, **run} for run in own]
    return runs


def main() -> None:
    rounds, seconds, scale = int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
    build()
    silence_tx_interrupts()
    runs = [
        run for name in ("nginx", "memcached") for run in _compare(name, rounds, seconds, scale)
    ]
    conditions = {"kernel": os.uname().release, "seconds": seconds, "scale": scale}
    (EXCHANGE / RESULTS).write_text(json.dumps({**conditions, "runs": runs}))


if __name__ == "__main__":
    main()
