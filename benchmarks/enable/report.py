"""The tables of `enable` in docs/performance.md, from the raw results."""

import json
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.figures import PERFORMANCE, markdown, spread, with_section

RESULTS = "enable.json"
RAW = Path(__file__).with_name(RESULTS)
PAGE = PERFORMANCE
SETUPS = ("base", "unsteered", "enable")
SHARES = (20, 60, 90)
TARGETS = (
    "`enable` against base",
    "Peak, at least 1.21",
    "Fewer RX IRQs there, at least 99%",
    "p99 at its worst load, at most 1",
)
FIGURES = ("Server", "Requests/s offered", "Figure", "base", "unsteered", "`enable`")

Run = dict[str, Any]


def _own(runs: list[Run], **wanted: object) -> list[Run]:
    return [run for run in runs if wanted.items() <= run.items()]


def tables(results: dict[str, Any]) -> str:
    def middle(runs: list[Run], key: str) -> float:
        return float(median(run[key] for run in runs))

    def verdict(text: str, is_met: bool) -> str:
        return f"{text}, {'met' if is_met else '**missed**'}"

    targets, figures = [], []
    for server in dict.fromkeys(run["server"] for run in results["runs"]):
        runs = _own(results["runs"], server=server)
        loads = {
            rate: [_own(runs, offered=rate, setup=setup) for setup in SETUPS]
            for rate in dict.fromkeys(run["offered"] for run in runs)
        }
        base, _, enabled = loads[0]
        peak, irqs = (
            middle(enabled, key) / middle(base, key)
            for key in ("requests_per_second", "rx_interrupts")
        )
        p99 = max(
            middle(e, "p99_latency_ns") / middle(b, "p99_latency_ns") for b, _, e in loads.values()
        )
        cells = [
            verdict(f"{peak:.2f}", peak >= 1.21),
            verdict(f"{1 - irqs:.1%}", irqs <= 0.01),
            verdict(f"{p99:.2f}", p99 <= 1),
        ]
        targets.append([server, *cells])
        for rate, setups in loads.items():
            rows = [("p99, ms", "p99_latency_ns", 1e6, 1)]
            if not rate:
                rows += [("Requests/s", "requests_per_second", 1, 0)]
                rows += [("RX IRQs/s", "rx_interrupts", results["seconds"], 0)]
            for title, key, unit, digits in rows:
                cells = [spread([run[key] / unit for run in own], f",.{digits}f") for own in setups]
                offered = f"{rate:,}" if rate else "all it takes"
                figures.append([server, offered, title, *cells])
    return f"{markdown(TARGETS, targets)}\n\n{markdown(FIGURES, figures)}"


def page() -> str:
    return with_section(PAGE.read_text(), "bench-enable", tables(json.loads(RAW.read_text())))
