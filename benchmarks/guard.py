"""How soon the guard relieves a harmed server, whether it trips on a healthy one, and its cost.

Run as root: make bench-guard. Everything happens in private namespaces, on veth: first on a quiet
host, then on a crowded one. The healthy servers all run at once, for MINUTES (10) on each, so it
takes about 35 minutes. It exits with 1 if a target is missed.
"""

import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path

from benchmarks.comparison.interval import CONFIDENCE, Interval
from benchmarks.daemon import cpu_seconds
from benchmarks.figures import Table
from napictl.daemon.waits import SuspendedQueues
from napictl.host.live import LiveHost
from napictl.nic.survey import DeviceSurvey
from napictl.server.starvation import LOOK_NS
from tests.support import harms, servers
from tests.support.daemons import NEVER, running_daemon, state
from tests.support.namespaces import private_namespaces
from tests.support.programs import add_client_link, received
from tests.support.rawnetlink import SUSPEND20, timings
from tests.support.running import eventually, napictl, spawn

TRIES, PAIRS, CPU_SECONDS = 5, 600, 28
HARMED = {
    "HAProxy with `busy-polling`": harms.timeout_zero,
    "The same, at ten requests a second": partial(harms.timeout_zero, light=True),
    "memcached with loopback clients": harms.loopback_clients,
    "Redis on four queues": harms.several_queues,
    "An nginx proxy on four queues": harms.proxy,
}
HEALTHY = [(s, load) for s in ("memcached", "nginx") for load in ("idle", "bursts", "saturation")]


def relief(harm: str) -> float:
    """Return the seconds from turning suspension on until the guard has taken it off."""
    with private_namespaces(), HARMED[harm]() as server, running_daemon(interval="7s"):
        for pid in server.pids:
            napictl("app", "set", "--pid", pid, "--preset", "suspend20")
        time.sleep(random.uniform(0.5, 1.5))
        with spawn("set", "v0", "--preset", "suspend20", stdout=subprocess.DEVNULL):
            eventually(lambda: SUSPEND20 in timings("v0"))
            began = time.monotonic()
            eventually(lambda: state().trips)
            return time.monotonic() - began


def trips(server: str, load: str, seconds: float) -> int:
    """Return how often the guard trips on a healthy server."""
    with (
        private_namespaces(),
        harms.healthy(server, load, int(seconds) + 60) as running,
        running_daemon(interval="7s"),
    ):
        running.suspend()
        time.sleep(seconds)
        assert state().cannot_guard is None and "wait_seconds" in napictl("metrics").out
        return state().trip_count


def cpu_share(interval: str) -> float:
    """Return the daemon's percentage of a core, while all of 64 suspended queues get requests."""
    with private_namespaces(), harms.healthy("memcached-64", "everywhere") as running:
        # With 100, the timers of 64 queues would fill a small host's cores, and count as its time.
        running.suspend("suspend20", "--defer-hard-irqs", "2")
        with running_daemon(interval=interval) as daemon:
            time.sleep(4)
            before = cpu_seconds(daemon.process.pid)
            time.sleep(CPU_SECONDS)
            used = cpu_seconds(daemon.process.pid) - before
            assert napictl("metrics").out.count("napictl_mean_wait_seconds{") == 64
            assert not state().trip_count
    return used / CPU_SECONDS * 100


def loss() -> Interval:
    """Return the percentage of a saturated nginx's packets that the daemon's measuring costs."""

    def rate(is_measured: bool) -> float:
        with closing(SuspendedQueues(host)) if is_measured else nullcontext() as queues:
            if queues:
                queues.follow(devices, time.monotonic())
            time.sleep(0.02)
            began, before = time.monotonic(), received()
            time.sleep(LOOK_NS / 1e9)
            if queues:
                queues.look(time.monotonic())
            return (received() - before) / (time.monotonic() - began)

    with private_namespaces(), tempfile.TemporaryDirectory() as folder, LiveHost() as host:
        add_client_link()
        with servers.nginx(Path(folder)) as pid, servers.load("nginx"):
            harms.Running("nginx", "http", (pid,)).suspend()
            devices = DeviceSurvey(host).with_suspend_timeout()
            orders = (random.sample([True, False], 2) for _ in range(PAIRS))
            pairs = [{is_measured: rate(is_measured) for is_measured in order} for order in orders]
    return Interval.of(100 * (1 - pair[True] / pair[False]) for pair in pairs)


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def measure(minutes: float) -> list[tuple[str, str, str, str]]:
    """List each measure with its target, its result, and the verdict."""
    rows = []
    for harm in HARMED:
        worst = max(relief(harm) for _ in range(TRIES))
        rows.append((f"Relief: {harm}", "Under 2 s", f"{worst:.2f} s", _verdict(worst < 2)))
    with ProcessPoolExecutor(len(HEALTHY)) as pool:
        count = sum(pool.map(trips, *zip(*HEALTHY, strict=True), [minutes * 60] * len(HEALTHY)))
    rows.append(
        (
            f"Trips of healthy servers in {minutes:g} minutes",
            "None",
            str(count),
            _verdict(not count),
        )
    )
    share, whole = cpu_share(NEVER), cpu_share("7s")
    result = f"{share:.2f}%, or {whole:.2f}% with the daemon's checks"
    rows.append(("CPU for 64 queues", "Under 1% of a core", result, _verdict(share < 1)))
    lost = loss()
    result = f"{lost.median:.2f}% ({lost.low:.2f} to {lost.high:.2f})"
    title = f"Cost to a saturated nginx, with its {CONFIDENCE:.0%} interval"
    return [*rows, (title, "Under 1%", result, lost.verdict(-100, 1))]


def main(minutes: float) -> int:
    table = Table("bench-guard", "Measure", "Target", "Quiet host", "Crowded host")
    quiet = measure(minutes)
    with harms.crowd(timers=10_000, busy=True, seconds=int(minutes * 60) + 1800):
        crowded = measure(minutes)
    for rows in zip(quiet, crowded, strict=True):
        table.missed |= any(verdict != "met" for *_, verdict in rows)
        results = (f"{result}: {verdict}" for *_, result, verdict in rows)
        table.add(*rows[0][:2], *results)
    table.publish()
    return table.missed


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 10))
