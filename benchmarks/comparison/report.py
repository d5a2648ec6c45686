"""Remakes the tables and the plot in docs/ from the raw results."""

import re
from pathlib import Path

from benchmarks.comparison import plot, tables
from benchmarks.comparison.results import COMPARED, FOLDER, KERNELS, Measured

DOCS = Path(__file__).parents[2] / "docs"


def remade(folder: Path = FOLDER) -> dict[Path, str]:
    """Each table replaces the one below its mark, such as <!-- comparison: targets -->."""
    kernels = [Measured.read(folder, kernel) for kernel in KERNELS]
    compared = kernels[: len(COMPARED)]
    made = {
        "targets": tables.targets(*kernels),
        "ratios": tables.ratios(*compared),
        "setup": tables.setup(*kernels),
        "figures": tables.figures(*compared),
    }
    page = re.sub(
        r"(<!-- comparison: (\w+) -->\n)(?:\n(?:\|.*\n)+)?",
        lambda mark: f"{mark[1]}\n{made[mark[2]]}\n",
        (DOCS / "performance.md").read_text(encoding="utf-8"),
    )
    return {DOCS / "performance.md": page, DOCS / "comparison.svg": plot.svg(compared)}


if __name__ == "__main__":
    for path, text in remade().items():
        path.write_text(text, encoding="utf-8")
    print(tables.targets(*(Measured.read(FOLDER, kernel) for kernel in KERNELS)))
