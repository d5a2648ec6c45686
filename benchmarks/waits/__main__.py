"""Measures on each kernel, and rewrites the table of kernel/README.md."""

from statistics import median

from benchmarks.figures import ROOT, Table
from benchmarks.lab import in_guest

TIMEOUT_MS = 400

table = Table(
    "bench-waits",
    "Kernel",
    f"Worst of 500 pings beside memcached's loopback clients; at most {TIMEOUT_MS * 1.25:.0f} ms",
    f"Median request to HAProxy with `busy-polling`; under {TIMEOUT_MS / 10:.0f} ms",
    page=ROOT / "kernel/README.md",
)
for kernel in ("series", "upstream", "bounded"):
    results = in_guest(kernel, 2, ["benchmarks.waits.guest", str(TIMEOUT_MS)], "waits.json")
    pings = results["pings"]
    worst = f"{pings.count(None)} unanswered" if None in pings else f"{max(pings) * 1000:,.0f} ms"
    table.add(f"`{kernel}`", worst, f"{median(results['requests']) * 1000:.1f} ms")
table.publish()
