"""Time whole napictl processes against the kernel's ynl client, pair by pair.

Run as root: make bench-speed. Everything happens in private namespaces, on veth.
"""

import json
import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from pyroute2.netlink.diag import inet_diag_msg

from benchmarks.figures import Table, spread
from napictl.host.live import LiveHost
from napictl.host.netlink import decode
from napictl.host.sockets import ESTABLISHED, InetSocket, inet_sockets
from tests.lab import cache
from tests.lab.source import SERIES
from tests.support import rawnetlink
from tests.support.hosts import SyntheticHost
from tests.support.namespaces import add_veth, private_namespaces, sh

NAPICTL = str(Path(sys.executable).with_name("napictl"))
PAIRS = 21
SLOW_PAIRS = 5
SOCKETS = 10_000
Work = Callable[[], object]

_table = Table(
    "bench-speed", "Work, and what it is compared with", "Result", "Target", "Median times"
)
_fresh_values = count(1)  # so that every `set` has something to write


def run(*command: str, **environment: str) -> str:
    """Run a command, and return its output."""
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def peak_megabytes(*command: str) -> float:
    """Return a command's peak memory, by GNU time: our own child would inherit our peak."""
    timed = ["time", "--format=%M", *command]
    done = subprocess.run(timed, capture_output=True, text=True, check=True)
    return int(done.stderr.split()[-1]) * 1024 / 1e6


def compare(title: str, first: Work, second: Work, most: float, pairs: int = PAIRS) -> list[float]:
    """Judge the pairs' ratios, and return the median times. The first pair warms the caches."""
    times: list[tuple[float, float]] = []
    for pair in range(pairs + 1):
        taken = {}
        for work in (first, second) if pair % 2 else (second, first):
            start = time.perf_counter()
            work()
            taken[work] = time.perf_counter() - start
        times += [(taken[first], taken[second])] if pair else []
    ratios = [a / b for a, b in times]
    medians = [statistics.median(side) for side in zip(*times, strict=True)]
    is_met = statistics.median(ratios) <= most
    both = ", ".join(f"{seconds * 1000:,.0f} ms" for seconds in medians)
    _table.judge(title, spread(ratios, "#.3g"), f"At most {most:g}", is_met, both)
    return medians


def ynl_command() -> list[str]:
    """Return the command that runs ynl on the netdev family, from the patched kernel tree."""
    with cache.lock():
        SERIES.update(SERIES.key())
    spec = SERIES.tree / "Documentation/netlink/specs/netdev.yaml"
    client = SERIES.tree / "tools/net/ynl/cli.py"
    # Newer kernels report attributes that 6.12's spec lacks.
    return [sys.executable, str(client), "--spec", str(spec), "--process-unknown"]


def napictl_set(device: str) -> None:
    """Run a `set` that changes every NAPI of a device."""
    value = next(_fresh_values)
    run(NAPICTL, "set", device, "--irq-suspend-timeout", f"{value}ms")


def against_ynl(ynl: list[str]) -> None:
    """Compare `show` and `set` on 64 NAPIs with ynl."""
    add_veth(queues=64)
    run(NAPICTL, "set", "v0", "--preset", "defer20")
    ids = [napi["id"] for napi in rawnetlink.napis("v0")]

    def ynl_set() -> None:
        value = next(_fresh_values)
        for napi_id in ids:
            request = json.dumps({"id": napi_id, "irq-suspend-timeout": value * 1_000_000})
            run(*ynl, "--do", "napi-set", "--json", request)

    compare(
        "`show --json` on 64 NAPIs / ynl's napi-get and queue-get dumps",
        lambda: run(NAPICTL, "show", "--json"),
        lambda: [run(*ynl, "--dump", dump) for dump in ("napi-get", "queue-get")],
        0.6,
    )
    title = "`set` on 64 NAPIs, journalled and read back / one ynl call for each"
    compare(title, lambda: napictl_set("v0"), ynl_set, 1 / 40, SLOW_PAIRS)


def against_click() -> None:
    """Compare Tab and help with a Python that only imports click."""

    def import_click() -> None:
        run(sys.executable, "-c", "import click")

    def complete() -> None:
        words = {"COMP_WORDS": "napictl set v", "COMP_CWORD": "2"}
        assert "v0" in run(NAPICTL, _NAPICTL_COMPLETE="bash_complete", **words)

    compare('Completing an interface / `python -c "import click"`', complete, import_click, 1.5)
    compare("`--help` / the same", lambda: run(NAPICTL, "--help"), import_click, 1.5)
    compare("`set --help` / the same", lambda: run(NAPICTL, "set", "--help"), import_click, 1.5)


def scaling() -> None:
    """Measure the time and memory of `show` and `set` on 4,000 NAPIs."""
    sh("ip link del v0")
    for size in (400, 4000):
        add_veth(f"n{size}", f"peer{size}", size)
        run(NAPICTL, "set", f"n{size}", "--preset", "defer20")
    big, small = ([NAPICTL, "show", device, "--json"] for device in ("n4000", "n400"))
    title = "`{}` on 4,000 NAPIs / on 400".format
    seconds, _ = compare(
        title("show --json"), lambda: run(*big), lambda: run(*small), 10, SLOW_PAIRS
    )
    _table.under("`show --json` on 4,000 NAPIs", seconds, 1.5, "s", "")
    compare(title("set"), lambda: napictl_set("n4000"), lambda: napictl_set("n400"), 10, SLOW_PAIRS)
    change_all = [NAPICTL, "set", "n4000", "--preset", "suspend50", "--defer-hard-irqs", "50"]
    for name, command in (("`show --json`", big), ("`set` of three values", change_all)):
        _table.under(f"{name} on 4,000 NAPIs", peak_megabytes(*command), 100, "MB at its peak", "")


def many_sockets() -> None:
    """Show why host/sockets.py unpacks replies itself, rather than with pyroute2's class."""
    sh("ip link set lo up")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        host = stack.enter_context(LiveHost())
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        for _ in range(SOCKETS // 2):
            stack.enter_context(socket.create_connection(server.getsockname()))
            stack.enter_context(server.accept()[0])

        def listed() -> list[InetSocket]:
            return list(inet_sockets(host, socket.IPPROTO_TCP, [ESTABLISHED]))

        assert len(listed()) == SOCKETS
        compare(
            f"Listing {SOCKETS:,} sockets / also decoding them with pyroute2's class",
            listed,
            lambda: [decode(inet_diag_msg, own.reply)["idiag_inode"] for own in listed()],
            0.25,
            SLOW_PAIRS,
        )


def synthetic_snapshot(folder: Path, nics: int) -> Path:
    """Save a host of 512 CPUs and NICs of 128 queues, with IRQs only in /proc/interrupts."""
    host = SyntheticHost(cpus=512, nodes=2, siblings=True)
    for nic in range(nics):
        host.nic(f"eth{nic}", queues=128, driver="i40e", linked=False)
    counts = "          0" * 512
    named = [path for path in host.files if path.startswith("/sys/kernel/irq/")]
    lines = (f"{p.split('/')[4]}:{counts}  PCI-MSI 0-edge  {host.files.pop(p)}" for p in named)
    host.files["/proc/interrupts"] = "".join(lines)
    folder.mkdir()
    return host.save(folder)


def snapshots() -> None:
    """Check that `show --from` grows no faster than its snapshot."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = {n: synthetic_snapshot(Path(scratch, str(n)), n) for n in (8, 16, 32)}
        for nics in (16, 32):
            size = paths[nics].stat().st_size / paths[8].stat().st_size
            _, seconds = compare(
                f"`show --from`, {nics} NICs of 128 queues / 8",
                lambda path=paths[nics]: run(NAPICTL, "show", "--from", str(path)),
                lambda: run(NAPICTL, "show", "--from", str(paths[8])),
                round(size, 1),
                SLOW_PAIRS,
            )
        _table.under("`show --from`, those 8", seconds, 2, "s", "")


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # ynl gets its bytecode cached too
    ynl = ynl_command()
    with private_namespaces():
        against_ynl(ynl)
        against_click()
        scaling()
        many_sockets()
    snapshots()
    _table.publish()


if __name__ == "__main__":
    main()
