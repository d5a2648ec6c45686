"""Plain tables, and the folding of similar rows into one."""

from collections.abc import Callable, Container, Iterable, Sequence
from itertools import pairwise
from typing import TypeVar

from napictl.core.cpuset import format_list
from napictl.render.output import Line, printable, width

T = TypeVar("T")

UNKNOWN = "-"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], indent: str = "") -> list[Line]:
    """Lay out rows beneath their headings. A column that is UNKNOWN in every row is left out."""
    cells = [[printable(cell) for cell in row] for row in rows]
    shown = [i for i in range(len(headings)) if any(row[i] != UNKNOWN for row in cells)]
    grid = padded([[row[i] for i in shown] for row in (headings, *cells)])
    gap = "  " if text_width(indent + "  ".join(grid[0])) <= width() else " "
    texts = [indent + gap.join(row).rstrip() for row in grid]
    return [Line(texts[0], "bold"), *map(Line, texts[1:])] if cells else []


def padded(grid: Sequence[Sequence[str]], flush_right: Container[int] = ()) -> list[list[str]]:
    """Pad each cell to its column's width. `flush_right` has the right-aligned columns' indexes."""
    widths = [max(map(text_width, column)) for column in zip(*grid, strict=True)]

    def pad(index: int, cell: str) -> str:
        fill = " " * (widths[index] - text_width(cell))
        return fill + cell if index in flush_right else cell + fill

    return [[pad(index, cell) for index, cell in enumerate(row)] for row in grid]


def text_width(text: str) -> int:
    """Return how many columns of a terminal the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def runs(items: Iterable[T], alike: Callable[[list[T]], bool]) -> list[list[T]]:
    """Split items into runs of three or more that are alike, and single items.

    `alike` is given two or three neighbours at a time.
    """
    found: list[list[T]] = []
    for item in items:
        if found and len(found[-1]) == 2 and not alike([*found[-1], item]):
            found.append([found[-1].pop()])  # any two numbers have a step, so a pair is no run
        if found and alike([*found[-1][-2:], item]):
            found[-1].append(item)
        else:
            found.append([item])
    if found and len(found[-1]) == 2:
        found.append([found[-1].pop()])
    return found


def keeps_step(numbers: Sequence[int | None]) -> bool:
    """True if the numbers go in equal steps, or are all unknown."""
    known = [number for number in numbers if number is not None]
    return len(known) in (0, len(numbers)) and len({b - a for a, b in pairwise(known)}) <= 1


def series(numbers: Sequence[int | None]) -> str:
    """Abbreviate numbers that go in equal steps, as "4", "4..11" or "4,6..18"."""
    first, last = numbers[0], numbers[-1]
    if first is None or last is None:
        return UNKNOWN
    if first == last:
        return str(first)
    if abs(last - first) == len(numbers) - 1:
        return f"{first}..{last}"
    return f"{first},{numbers[1]}..{last}"


def short_list(ids: Iterable[int]) -> str:
    """Format ids in the kernel's list syntax, with a stride where that is shorter."""
    ordered = sorted(set(ids))
    plain = format_list(ordered)
    if len(ordered) > 4 and keeps_step(ordered):
        return min(plain, f"{ordered[0]}-{ordered[-1]}:1/{ordered[1] - ordered[0]}", key=len)
    return plain or "none"
