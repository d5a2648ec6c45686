"""Remakes the tables and the plot in docs/ from the raw results."""

import re
from pathlib import Path

from benchmarks.comparison import plot, tables
from benchmarks.comparison.results import FOLDER, KERNELS, Measured

DOCS = Path(__file__).parents[2] / "docs"


def remade(folder: Path = FOLDER) -> dict[Path, str]:
    """Each table replaces the one below its mark, such as <!-- comparison: targets -->."""
    kernels = [Measured(folder, kernel) for kernel in KERNELS]
    made = {
        "targets": tables.targets(*kernels),
        "ratios": tables.ratios(*kernels),
        "setup": tables.setup(*kernels),
        **{kernel.name: tables.figures(kernel) for kernel in kernels},
    }
    page = re.sub(
        r"(<!-- comparison: (\w+) -->\n)(?:\n(?:\|.*\n)+)?",
        lambda mark: f"{mark[1]}\n{made[mark[2]]}\n",
        (DOCS / "performance.md").read_text(encoding="utf-8"),
    )
    return {DOCS / "performance.md": page, DOCS / "comparison.svg": plot.svg(kernels)}


if __name__ == "__main__":
    for path, text in remade().items():
        path.write_text(text, encoding="utf-8")
    print(tables.targets(*(Measured(FOLDER, kernel) for kernel in KERNELS)))
