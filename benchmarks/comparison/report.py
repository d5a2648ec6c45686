"""Remakes the tables and the plot in docs/ from the raw results."""

from pathlib import Path

from benchmarks.comparison import plot, tables
from benchmarks.comparison.results import COMPARED, FOLDER, KERNELS, Measured
from benchmarks.figures import PERFORMANCE, with_section


def remade(folder: Path = FOLDER) -> dict[Path, str]:
    kernels = [Measured.read(folder, kernel) for kernel in KERNELS]
    compared = kernels[: len(COMPARED)]
    made = {
        "targets": tables.targets(*kernels),
        "ratios": tables.ratios(*compared),
        "setup": tables.setup(*kernels),
        "figures": tables.figures(*compared),
    }
    page = PERFORMANCE.read_text(encoding="utf-8")
    for name, table in made.items():
        page = with_section(page, f"comparison: {name}", table)
    return {PERFORMANCE: page, PERFORMANCE.with_name("comparison.svg"): plot.svg(compared)}


if __name__ == "__main__":
    for path, text in remade().items():
        path.write_text(text, encoding="utf-8")
    print(tables.targets(*(Measured.read(FOLDER, kernel) for kernel in KERNELS)))
