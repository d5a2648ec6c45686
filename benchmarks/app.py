"""Time `app show` on many connections, and measure what each half of suspension does.

Run as root: make bench-app. Everything happens in private namespaces, on veth.
"""

import json
import os
import resource
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from timeit import repeat

from benchmarks.figures import Table, spread
from napictl.host.live import LiveHost
from napictl.server.apps import key_of_pid, read_app
from tests.support.namespaces import private_namespaces
from tests.support.programs import IN_CLIENT, SERVER, Puppet, add_client_link, busy_polled_share
from tests.support.running import COMMAND, eventually, napictl
from tests.support.servers import SERVERS, load, memcached, undisturbed

CONNECTIONS = 10_000
RUNS = 11
PACKETS = 100_000


def left_alone(*_pids: int) -> AbstractContextManager[None]:
    return nullcontext()


@contextmanager
def sharing_cores(*_pids: int) -> Iterator[None]:
    with ExitStack() as stack:
        for cpu in os.sched_getaffinity(0):
            spin = ["taskset", "-c", str(cpu), "sha256sum", "/dev/zero"]
            stack.callback(stack.enter_context(subprocess.Popen(spin)).kill)
        yield


HALVES = {
    "The device's half alone": ("suspend20", "base", undisturbed),
    "The program's half alone, with `defer20`": ("defer20", "suspend20", undisturbed),
    "Both": ("suspend20", "suspend20", undisturbed),
    "Both, at normal priority": ("suspend20", "suspend20", left_alone),
    "The same, with a busy process on each core": ("suspend20", "suspend20", sharing_cores),
}


def milliseconds(work: Callable[[], object]) -> str:
    return spread([seconds * 1000 for seconds in repeat(work, number=1, repeat=RUNS)], ".0f")


def time_show(folder: Path) -> None:
    table = Table("bench-app: cost", f"memcached with {CONNECTIONS:,} idle connections", "ms")
    add_client_link(queues=4)
    with memcached(folder) as pid, closing(Puppet(*IN_CLIENT)) as client, LiveHost() as host:
        command = [*COMMAND, "app", "show", "--pid", str(pid), "--json"]

        def fullest() -> dict[str, int]:
            epolls = json.loads(subprocess.check_output(command))["epolls"]
            return max(epolls, key=lambda epoll: epoll["sockets"])

        client(f"connect({SERVER, 11211}, {CONNECTIONS})")
        eventually(lambda: fullest()["sockets"] >= CONNECTIONS)
        fd, key = fullest()["fd"], key_of_pid(LiveHost(), pid)
        listing = Path(f"/proc/{pid}/fdinfo/{fd}")
        table.add("`app show`, the whole command", milliseconds(fullest))
        table.add("Of that, the kernel listing the sockets", milliseconds(listing.read_bytes))
        table.add("One check by the daemon", milliseconds(lambda: read_app(host, key)))
    table.publish()


def shares(server: str, folder: Path) -> Iterator[str]:
    with private_namespaces():
        add_client_link()
        with SERVERS[server](folder) as pid, load(server) as client:
            for device, program, scheduling in HALVES.values():
                napictl("set", "v0", "--preset", device)
                napictl("app", "set", "--pid", pid, "--preset", program)
                with scheduling(pid, client.pid):
                    yield spread([busy_polled_share(PACKETS) for _ in range(3)], ".1%")


def main() -> None:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if limit < 16_000:
        raise SystemExit(f"only {limit} files may be open; run 'ulimit -n 16000' first")
    with tempfile.TemporaryDirectory() as folder:
        with private_namespaces():
            time_show(Path(folder))
        table = Table("bench-app: shares", "Packets that were busy-polled", *SERVERS)
        columns = [list(shares(server, Path(folder))) for server in SERVERS]
    for row in zip(HALVES, *columns, strict=True):
        table.add(*row)
    table.publish()


if __name__ == "__main__":
    main()
