"""The tables of docs/performance.md, in Markdown."""

from collections.abc import Callable, Iterable, Sequence

from benchmarks.comparison.results import (
    ALL_IRQS,
    CPU,
    IRQS,
    LOADS,
    MEAN,
    P50,
    P99,
    PRESETS,
    RATE,
    SATURATION,
    Measured,
    published,
)
from napictl.tune.stats import Summary
from napictl.units import MS, US

Figure = Callable[[str, str, str], float]  # by load, preset and metric


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def _ratio(figure: Figure, load: str, preset: str, metric: str, other: str = "base") -> float:
    return figure(load, preset, metric) / figure(load, other, metric)


def targets(series: Measured, mainline: Measured) -> str:
    def judged(value: float, met: bool) -> str:
        return f"{value:.2f}, {'met' if met else '**missed**'}"

    figures = (published, series.median, mainline.median)
    peak = [_ratio(figure, SATURATION, "suspend20", RATE) for figure in figures]
    cpu = [_ratio(figure, LOADS[0], "suspend20", CPU, "fullbusy") for figure in figures]
    parity = peak[1] / peak[2]
    return _table(
        ("suspend20", "Target", "Published", "series", "mainline"),
        [
            (
                *("Peak throughput / base's", "at least 1.21", f"{peak[0]:.2f}"),
                *(judged(value, value >= 1.21) for value in peak[1:]),
            ),
            (
                *("CPU at 20% load / fullbusy's", "at most 0.50", f"{cpu[0]:.2f}"),
                *(judged(value, value <= 0.5) for value in cpu[1:]),
            ),
            (
                *("The first ratio / mainline's", "0.90 to 1.10", ""),
                *(judged(parity, 0.9 <= parity <= 1.1), ""),
            ),
        ],
    )


def ratios(series: Measured, mainline: Measured) -> str:
    def cell(load: str, preset: str, metric: str) -> str:
        figures = (published, series.median, mainline.median)
        return " / ".join(f"{_ratio(figure, load, preset, metric):.2f}" for figure in figures)

    wanted = [(SATURATION, RATE, "throughput")] + [
        (load, metric, name)
        for load in LOADS[:-1]
        for metric, name in ((MEAN, "mean latency"), (P99, "p99 latency"), (CPU, "CPU"))
    ]
    rows = [
        (load, name, *(cell(load, preset, metric) for preset in PRESETS[1:]))
        for load, metric, name in wanted
    ]
    return _table(("Load", "Figure", *PRESETS[1:]), rows)


def figures(kernel: Measured) -> str:
    def with_spread(summary: Summary, form: str, unit: float = 1) -> str:
        return f"{summary.median / unit:{form}} ±{summary.spread:.0%}"

    def row(load: str, preset: str) -> Sequence[str]:
        return (
            load if preset == PRESETS[0] else "",
            preset,
            with_spread(kernel.summary(load, preset, RATE), ",.0f"),
            *(with_spread(kernel.summary(load, preset, m), ".2f", MS) for m in (P50, P99)),
            f"{kernel.median(load, preset, CPU):.0%}",
            f"{kernel.median(load, preset, 'cpu_ns_per_request') / US:.0f}",
            *(f"{kernel.summary(load, preset, m, True).median:.2f}" for m in (IRQS, ALL_IRQS)),
            f"{kernel.median(load, preset, 'busy_polled_share'):.0%}",
        )

    headings = ("Load", "Preset", "Requests/s", "Median, ms", "p99, ms", "CPU", "CPU µs/request")
    headings += ("NIC IRQs/request", "All IRQs/request", "Polled")
    return _table(headings, (row(load, preset) for load in LOADS for preset in PRESETS))


def setup(*kernels: Measured) -> str:
    def column(kernel: Measured) -> Sequence[str]:
        raw, host = kernel.raw, kernel.raw["host"]
        return (
            raw["kernel"],
            raw["memcached"],
            f"{host['cpu']}, {host['cores']} cores",
            "emulated" if raw["emulated"] else "KVM",
            f"{raw['loads'][SATURATION]['tune']['rounds']} of {raw['seconds']:g} s",
            ", ".join(str(raw["loads"][load]["offered"]) for load in LOADS[:-1]),
            f"{raw['scale']}",
        )

    names = ("Linux", "memcached", "Host", "Guest CPU", "Rounds", "Offered requests/s", "`--scale`")
    rows = zip(names, *map(column, kernels), strict=True)
    return _table(("", *(kernel.name for kernel in kernels)), rows)
