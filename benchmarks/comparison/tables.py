"""The tables of docs/performance.md, in Markdown."""

from collections.abc import Callable, Sequence

from benchmarks.comparison.interval import Interval
from benchmarks.comparison.results import (
    CPU,
    IRQS,
    LOADS,
    MEAN,
    P50,
    P99,
    POLLED,
    PRESETS,
    RATE,
    SATURATION,
    Measured,
    published,
)
from benchmarks.figures import markdown
from napictl.core.units import MS

Figure = Callable[[str, str, str], float]  # by load, preset and metric


def _ratio(figure: Figure, load: str, preset: str, metric: str) -> float:
    return figure(load, preset, metric) / figure(load, "base", metric)


def targets(series: Measured, upstream: Measured, stock: Measured) -> str:
    def row(name: str, over: list[float], under: list[float], **target: float) -> Sequence[str]:
        found = Interval.of(a / b for a, b in zip(over, under, strict=True))
        [(side, limit)] = target.items()
        return (
            name,
            f"at {'least' if side == 'low' else 'most'} {limit:.2f}",
            f"{found.median:.2f} ({found.low:.2f} to {found.high:.2f})",
            found.verdict(**target),
        )

    def peak(kernel: Measured, preset: str) -> list[float]:
        return kernel.by_turn(SATURATION, preset, RATE)

    def cpu(kernel: Measured, preset: str) -> list[float]:
        return kernel.by_turn(LOADS[0], preset, CPU)

    suspending = peak(series, "suspend20"), peak(upstream, "suspend20")
    off = peak(series, "base"), peak(stock, "base")
    rows = [
        row("Peak with suspend20: series / upstream", *suspending, low=0.95),
        row("Peak with base: series / stock", *off, low=0.98),
    ]
    for kernel in (series, upstream):
        gain = peak(kernel, "suspend20"), peak(kernel, "base")
        cost = cpu(kernel, "suspend20"), cpu(kernel, "fullbusy")
        rows += [
            row(f"Peak on {kernel.name}: suspend20 / base", *gain, low=1.21),
            row(f"CPU at 20% load on {kernel.name}: suspend20 / fullbusy", *cost, high=0.5),
        ]
    return markdown(("Ratio", "Target", "Measured", "Verdict"), rows)


def ratios(*kernels: Measured) -> str:
    def cell(load: str, preset: str, metric: str) -> str:
        figures = (published, *(kernel.median for kernel in kernels))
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
    return markdown(("Load", "Figure", *PRESETS[1:]), rows)


def figures(*kernels: Measured) -> str:
    columns = {
        "Requests/s": (RATE, ",.0f", 1),
        "Median, ms": (P50, ".2f", MS),
        "p99, ms": (P99, ".2f", MS),
        "CPU": (CPU, ".0%", 1),
        "NIC IRQs/s": (IRQS, ",.0f", 1),
        "Busy-polled": (POLLED, ".0%", 1),
    }

    def cell(kernel: Measured, load: str, preset: str, metric: str, form: str, unit: int) -> str:
        if any(run[metric] is None for run in kernel.runs(load, preset)):
            return "-"
        return format(kernel.median(load, preset, metric) / unit, form)

    def row(load: str, preset: str) -> Sequence[str]:
        cells = (" / ".join(cell(k, load, preset, *c) for k in kernels) for c in columns.values())
        return load if preset == PRESETS[0] else "", preset, *cells

    rows = (row(load, preset) for load in LOADS for preset in PRESETS)
    return markdown(("Load", "Preset", *columns), rows)


def setup(*kernels: Measured) -> str:
    first = kernels[0]
    raw, host = first.raw, first.raw["host"]
    boots = (len(first.by_turn(load, "base", RATE)) for load in (SATURATION, LOADS[0]))
    rows = [
        ("Linux", "; ".join(f"{kernel.name}: {kernel.raw['kernel']}" for kernel in kernels)),
        ("memcached", raw["memcached"]),
        ("Host", f"{host['cpu']}, {host['cores']} cores"),
        ("Guest CPU", "emulated" if raw["emulated"] else "KVM"),
        ("Boots of each", "{} at saturation, {} at the other loads".format(*boots)),
        ("Offered requests/s", ", ".join(str(first.offered(load)) for load in LOADS[:-1])),
        ("`--scale`", str(raw["scale"])),
    ]
    return markdown(("Condition", "Value"), rows)
