"""How soon the guard relieves a harmed server, and whether it ever trips on a healthy one.

Run as root: make bench-guard. Everything happens in private namespaces, on veth. The healthy
servers all run at once, for MINUTES (10) under each load, so it takes about 13 minutes. It exits
with 1 if a target is missed.
"""

import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.daemon import cpu_seconds, report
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
    met = []
    for harm, what, limit_ms in (
        ("timeout_zero", "median request", 1),
        ("loopback_clients", "worst ping", 25),
    ):
        times, before, after = zip(*(relief(harm) for _ in range(TRIES)), strict=True)
        detail = f" at worst of {TRIES}, from a median of {statistics.median(before):.1f} ms"
        met.append(report(f"{harm}: relieved after", max(times), 5, "s", f" at worst of {TRIES}"))
        met.append(report(f"{harm}: {what}", max(after), limit_ms, "ms", detail))
    with ProcessPoolExecutor(len(HEALTHY)) as pool:
        soaks = [pool.submit(soak, *case, minutes * 60) for case in HEALTHY]
        lines = [(case, *future.result()) for case, future in zip(HEALTHY, soaks, strict=True)]
    for (server, load), trips, share in lines:
        detail = f" in {minutes:g} min, with the daemon at {share:.2f}% of a core"
        met.append(report(f"{server}, {load}", trips, 1, "trips", detail))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 10))
