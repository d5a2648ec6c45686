"""Time whole napictl processes against the kernel's ynl client, pair by pair.

Run as root: make bench-speed. Everything happens in private namespaces, on veth.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

from tests.lab import cache
from tests.lab.source import SERIES
from tests.support import rawnetlink
from tests.support.hosts import SyntheticHost
from tests.support.namespaces import add_veth, private_namespaces, sh

NAPICTL = str(Path(sys.executable).with_name("napictl"))
PAIRS = 21
SLOW_PAIRS = 5
Work = Callable[[], object]

_fresh_values = count(1)  # so that every `set` has something to write


def run(*command: str, **environment: str) -> str:
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def peak_megabytes(*command: str) -> float:
    """Through GNU time, as a child of this process would inherit its high-water mark."""
    timed = ["time", "--format=%M", *command]
    done = subprocess.run(timed, capture_output=True, text=True, check=True)
    return int(done.stderr.split()[-1]) * 1024 / 1e6


def compare(title: str, first: Work, second: Work, pairs: int = PAIRS) -> None:
    """Print the median of the pairs' ratios. The first pair only warms the caches."""
    times: list[tuple[float, float]] = []
    for pair in range(pairs + 1):
        taken = {}
        for work in (first, second) if pair % 2 else (second, first):
            start = time.perf_counter()
            work()
            taken[work] = time.perf_counter() - start
        times += [(taken[first], taken[second])] if pair else []
    ratios = sorted(a / b for a, b in times)
    a, b = (statistics.median(side) * 1000 for side in zip(*times, strict=True))
    spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
    print(f"{title}: {a:.0f} ms / {b:.0f} ms, ratio {statistics.median(ratios):.2f} ({spread})")


def ynl_command() -> list[str]:
    with cache.lock():
        SERIES.update(SERIES.key())
    spec = SERIES.tree / "Documentation/netlink/specs/netdev.yaml"
    client = SERIES.tree / "tools/net/ynl/cli.py"
    # Newer kernels report attributes that 6.12's spec lacks.
    return [sys.executable, str(client), "--spec", str(spec), "--process-unknown"]


def napictl_set(device: str) -> None:
    value = next(_fresh_values)
    run(NAPICTL, "set", device, "--irq-suspend-timeout", f"{value}ms")


def against_ynl(ynl: list[str]) -> None:
    add_veth(queues=64)
    run(NAPICTL, "set", "v0", "--preset", "defer20")
    ids = [napi["id"] for napi in rawnetlink.napis("v0")]

    def ynl_set() -> None:
        value = next(_fresh_values)
        for napi_id in ids:
            request = json.dumps({"id": napi_id, "irq-suspend-timeout": value * 1_000_000})
            run(*ynl, "--do", "napi-set", "--json", request)

    compare(
        "show --json, 64 NAPIs / ynl's two dumps",
        lambda: run(NAPICTL, "show", "--json"),
        lambda: [run(*ynl, "--dump", dump) for dump in ("napi-get", "queue-get")],
    )
    compare("ynl for each of 64 NAPIs / set", ynl_set, lambda: napictl_set("v0"), SLOW_PAIRS)


def against_click() -> None:
    def import_click() -> None:
        run(sys.executable, "-c", "import click")

    def complete() -> None:
        words = {"COMP_WORDS": "napictl set v", "COMP_CWORD": "2"}
        assert "v0" in run(NAPICTL, _NAPICTL_COMPLETE="bash_complete", **words)

    compare("completing an interface / import click", complete, import_click)
    compare("--help / import click", lambda: run(NAPICTL, "--help"), import_click)
    compare("set --help / import click", lambda: run(NAPICTL, "set", "--help"), import_click)


def scaling() -> None:
    sh("ip link del v0")
    for size in (400, 4000):
        add_veth(f"n{size}", f"peer{size}", size)
        run(NAPICTL, "set", f"n{size}", "--preset", "defer20")
    big, small = ([NAPICTL, "show", device, "--json"] for device in ("n4000", "n400"))
    compare("show --json, 4,000 NAPIs / 400", lambda: run(*big), lambda: run(*small), SLOW_PAIRS)
    compare(
        "set, 4,000 NAPIs / 400",
        lambda: napictl_set("n4000"),
        lambda: napictl_set("n400"),
        SLOW_PAIRS,
    )
    change_all = [NAPICTL, "set", "n4000", "--preset", "suspend50", "--defer-hard-irqs", "50"]
    for name, command in (("show --json", big), ("set of three values", change_all)):
        print(f"{name}, 4,000 NAPIs: peak {peak_megabytes(*command):.0f} MB")


def synthetic_snapshot(folder: Path, nics: int) -> Path:
    """512 CPUs and NICs of 128 queues, whose IRQs are known only from /proc/interrupts."""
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
    with tempfile.TemporaryDirectory() as scratch:
        paths = {n: synthetic_snapshot(Path(scratch, str(n)), n) for n in (8, 16, 32)}
        for nics in (16, 32):
            size = paths[nics].stat().st_size / paths[8].stat().st_size
            compare(
                f"show --from, {nics} NICs / 8 (size {size:.2f} times)",
                lambda path=paths[nics]: run(NAPICTL, "show", "--from", str(path)),
                lambda: run(NAPICTL, "show", "--from", str(paths[8])),
                SLOW_PAIRS,
            )


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # ynl gets its bytecode cached too
    ynl = ynl_command()
    with private_namespaces():
        against_ynl(ynl)
        against_click()
        scaling()
    snapshots()


if __name__ == "__main__":
    main()
