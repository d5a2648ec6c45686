"""Measures in one guest, and rewrites the table of the series' README."""

from collections import defaultdict

from benchmarks.figures import ROOT, Table, spread
from benchmarks.lab import in_guest

page = ROOT / "kernel/extras/vsock-zerocopy/README.md"
table = Table("bench-vsock", "KiB at a time", "The whole transfer", "The receiver's CPU", page=page)
results = in_guest("extras-fast", 2, ["benchmarks.vsock.guest"], "vsock.json")
runs = defaultdict(list)
for size, way, *times in map(str.split, results["transfers"]):
    runs[size, way].append([float(time) for time in times])
for size in dict.fromkeys(size for size, _ in runs):
    pairs = list(zip(runs[size, "map"], runs[size, "read"], strict=True))
    table.add(size, *(spread([mapped[i] / read[i] for mapped, read in pairs]) for i in (0, 1)))
table.publish()
