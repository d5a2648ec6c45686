"""Puts a benchmark's table into the docs, between its mark and the next <!-- end -->."""

import os
import platform
import re
import statistics
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]
PERFORMANCE = ROOT / "docs/performance.md"


def processor() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return model[1] if model else platform.machine()


def spread(values: Collection[float], form: str = ".2f") -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join([_line(header), "|---" * len(header) + "|", *map(_line, rows)])


def with_section(page: str, name: str, text: str) -> str:
    before, mark, rest = page.partition(f"<!-- {name} -->\n")
    _, end, after = rest.partition("<!-- end -->")
    if not end:
        raise ValueError(f"the page lacks <!-- {name} --> and <!-- end -->")
    return f"{before}{mark}\n{text}\n\n{end}{after}"


class Table:
    """Prints each row as it comes, as a benchmark takes minutes."""

    def __init__(self, name: str, *header: str, page: Path = PERFORMANCE) -> None:
        self._name, self._page, self._load = name, page, os.getloadavg()[0]
        self._header = header
        self._rows: list[Sequence[str]] = []
        self.missed = False

    def add(self, *cells: str) -> None:
        self._rows.append(cells)
        print(_line(cells), flush=True)

    def judge(self, title: str, result: str, target: str, is_met: bool, *method: str) -> None:
        self.missed |= not is_met
        self.add(title, result, f"{target}: {'met' if is_met else '**missed**'}", *method)

    def under(self, title: str, figure: float, limit: float, unit: str, method: str) -> None:
        result = f"{round(figure, 2):.3g} {unit}".replace(" %", "%")
        self.judge(title, result, f"Under {limit:.3g}", figure < limit, method)

    def publish(self) -> None:
        linux = ".".join(platform.release().split(".")[:2])
        host = (
            f"Host: {os.cpu_count()} cores of {processor()}, Linux {linux}, "
            f"Python {platform.python_version()}, load average {self._load:.1f} beforehand."
        )
        text = f"{markdown(self._header, self._rows)}\n\n{host}"
        page = with_section(self._page.read_text(encoding="utf-8"), self._name, text)
        self._page.write_text(page, encoding="utf-8")
