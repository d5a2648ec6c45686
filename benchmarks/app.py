"""Time `app show` on many connections, and measure what each half of suspension does.

Run as root: make bench-app. Everything happens in private namespaces, on veth.
"""

import json
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from napictl.discover.apps import key_of_pid, read_app
from napictl.host.live import LiveHost
from tests.support.namespaces import private_namespaces
from tests.support.programs import IN_CLIENT, SERVER, Puppet, add_client_link, busy_polled_share
from tests.support.running import COMMAND, eventually, napictl
from tests.support.servers import SERVERS, load, memcached, undisturbed

CONNECTIONS = 10_000
RUNS = 11
PACKETS = 100_000
HALVES = {
    "device alone": ("suspend20", "base"),
    "program alone": ("defer20", "suspend20"),
    "both": ("suspend20", "suspend20"),
}


def report(title: str, work: Callable[[], object]) -> None:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        work()
        times.append((time.perf_counter() - start) * 1000)
    print(f"{title}: {statistics.median(times):.0f} ms ({min(times):.0f} to {max(times):.0f})")


def time_show(folder: Path) -> None:
    add_client_link(queues=4)
    with memcached(folder) as pid, closing(Puppet(*IN_CLIENT)) as client, LiveHost() as host:
        command = [*COMMAND, "app", "show", "--pid", str(pid), "--json"]

        def fullest() -> dict[str, int]:
            epolls = json.loads(subprocess.check_output(command))["epolls"]
            return max(epolls, key=lambda epoll: epoll["sockets"])

        client(f"connect({SERVER, 11211}, {CONNECTIONS})")
        eventually(lambda: fullest()["sockets"] >= CONNECTIONS)
        fd, key = fullest()["fd"], key_of_pid(LiveHost(), pid)
        print(f"memcached with {CONNECTIONS} idle connections; median of {RUNS} runs (range)")
        report("  app show, the whole process", fullest)
        report("  of that, the kernel lists sockets", Path(f"/proc/{pid}/fdinfo/{fd}").read_bytes)
        report("  one look by the daemon", lambda: read_app(host, key))


def measure_shares(server: str, folder: Path) -> None:
    add_client_link()
    with SERVERS[server](folder) as pid, load(server) as client:
        print(f"{server}: busy-polled share of {PACKETS} packets; median of 3 windows (range)")
        for title, (device, program) in HALVES.items():
            napictl("set", "v0", "--preset", device)
            napictl("app", "set", "--pid", pid, "--preset", program)
            with undisturbed(pid, client.pid):
                low, median, high = sorted(busy_polled_share(PACKETS) for _ in range(3))
            print(f"  {title}: {median:.1%} ({low:.1%} to {high:.1%})")


def main() -> None:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if limit < 16_000:
        raise SystemExit(f"only {limit} files may be open; run 'ulimit -n 16000' first")
    with tempfile.TemporaryDirectory() as folder:
        with private_namespaces():
            time_show(Path(folder))
        for server in SERVERS:
            with private_namespaces():
                measure_shares(server, Path(folder))


if __name__ == "__main__":
    main()
