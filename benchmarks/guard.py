"""How soon the guard relieves a harmed server, and whether it ever trips on a healthy one.

Run as root: make bench-guard. Everything happens in private namespaces, on veth. The healthy
servers all run at once, for MINUTES (10) under each load, so it takes about 13 minutes. It exits
with 1 if a target is missed.
"""

import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.daemon import cpu_seconds
from benchmarks.figures import Table
from tests.support import harms
from tests.support.daemons import running_daemon, state
from tests.support.namespaces import private_namespaces
from tests.support.running import eventually

TRIES = 5
HEALTHY = [(s, load) for s in ("memcached", "nginx") for load in ("idle", "bursts", "saturation")]


def relief(harm: str) -> tuple[float, float, float]:
    """Seconds until the guard has acted, and the latency before and after, in ms."""
    with private_namespaces(), harms.HARMS[harm]() as server:

        def latency() -> float:
            is_ping = harm == "loopback_clients"
            return 1000 * (server.worst_ping() if is_ping else server.latency().median)

        server.suspend()
        before = latency()
        server.suspend("defer20")
        with running_daemon(interval="7s"):
            server.suspend()
            start = time.monotonic()
            eventually(lambda: state().trips)
            return time.monotonic() - start, before, latency()


def soak(server: str, load: str, seconds: float) -> tuple[int, float]:
    """The guard's trips, and the daemon's share of a core in percent."""
    with (
        private_namespaces(),
        harms.healthy(server, load, int(seconds) + 60) as running,
        running_daemon(interval="7s") as daemon,
    ):
        running.suspend()
        time.sleep(3)
        before = cpu_seconds(daemon.process.pid)
        time.sleep(seconds)
        assert state().cannot_guard is None
        return state().trip_count, (cpu_seconds(daemon.process.pid) - before) / seconds * 100


def main(minutes: float) -> int:
    table = Table("bench-guard", "Measure", "Result", "Target", "Method")
    for harm, server, what, limit_ms in (
        ("timeout_zero", "HAProxy with `busy-polling`", "median request", 1),
        ("loopback_clients", "memcached with loopback clients", "worst ping", 25),
    ):
        times, before, after = zip(*(relief(harm) for _ in range(TRIES)), strict=True)
        table.under(f"The guard relieves {server} in", max(times), 5, "s", f"Worst of {TRIES}")
        method = f"Likewise; it was {statistics.median(before):.0f} ms"
        table.under(f"The {what} then", max(after), limit_ms, "ms", method)
    with ProcessPoolExecutor(len(HEALTHY)) as pool:
        soaks = [pool.submit(soak, *case, minutes * 60) for case in HEALTHY]
        counts, shares = zip(*(future.result() for future in soaks), strict=True)
    method = (
        "memcached and nginx, each idle, in bursts and saturated: "
        f"all six at once, for {minutes:g} minutes"
    )
    table.judge("Trips on healthy servers", str(sum(counts)), "None", not any(counts), method)
    idle = max(share for share, (_, load) in zip(shares, HEALTHY, strict=True) if load == "idle")
    method = f"The higher of the two; beside the busy ones, up to {max(shares):.1f}%"
    table.under("The daemon's CPU beside an idle server", idle, 0.5, "% of a core", method)
    table.publish()
    return table.missed


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 10))
