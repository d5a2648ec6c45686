"""The kernel's list syntax and hexadecimal masks, for CPUs, queues and NAPI ids."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from napictl.core.errors import BadInput, quoted

CpuSet = frozenset[int]

HIGHEST_INDEX = 65_535
HIGHEST_NAPI_ID = 2**32 - 1
MAX_ITEMS = 65_536

_NUMBER = "[0-9]{1,20}|N"
_REGION = rf"(?:((?i:all))|({_NUMBER})(?:-({_NUMBER}))?)(?::({_NUMBER})/({_NUMBER}))?"
_HINT = "write a list such as 0-3,8 or 0-15:1/2; N is the last one"


class IdList(NamedTuple):
    """A list of ids as the user wrote it. `N` and `all` mean nothing until the last id is known."""

    text: str
    highest: int = HIGHEST_INDEX

    def expand(self, last: int, below: int = HIGHEST_NAPI_ID + 1) -> list[int]:
        """List the ids in the order written, with repeats. Those from `below` on are skipped."""
        return [
            number
            for span, used, group in self.regions(last)
            for number in range(span.start, min(span.stop, below))
            if (number - span.start) % group < used
        ]

    def above(self, last: int) -> str:
        """Return the parts of the list that lie beyond the last id, as text; "" if none do."""
        parts = []
        for span, used, group in self.regions(last):
            first = max(span.start, last + 1)
            if (offset := (first - span.start) % group) >= used:
                first += group - offset
            if used and first < span.stop:
                parts.append(str(first) if first == span[-1] else f"{first}-{span[-1]}")
        return ",".join(dict.fromkeys(parts))

    def regions(self, last: int) -> list[tuple[range, int, int]]:
        """Parse each FIRST-LAST:USED/GROUP of the list into its range, USED and GROUP."""
        found, budget = [], MAX_ITEMS
        for region in self.text.replace(",", " ").split():
            found.append(self._bounds(region, last))
            if (budget := budget - len(found[-1][0])) < 0:
                raise BadInput(f"{quoted(self.text)} spans more than {MAX_ITEMS} ids", _HINT)
        return found

    def _bounds(self, region: str, last: int) -> tuple[range, int, int]:
        match = re.fullmatch(_REGION, region)
        if not match or (match[4] and not (match[1] or match[3])):
            raise BadInput(f"{quoted(region)} is not a number or a range", _HINT)
        first, final = ("0", "N") if match[1] else (match[2], match[3] or match[2])
        start = last if first == "N" else int(first)
        end = last if final == "N" else int(final)
        if max(start, end) > self.highest:
            raise BadInput(f"{quoted(region)} goes beyond {self.highest}, the highest id", _HINT)
        if start > end and "N" not in (first, final):
            raise BadInput(f"{quoted(region)} runs backwards", f"write {end}-{start}")
        used = last if match[4] == "N" else int(match[4] or 1)
        group = max(last, used) if match[5] == "N" else int(match[5] or 1)
        if group == 0 or used > group:
            raise BadInput(
                f"{quoted(region)} has an impossible stride",
                "in FIRST-LAST:USED/GROUP, GROUP is at least 1 and at least USED",
            )
        return range(start, end + 1), used, group


def parse_list(text: str, highest: int = HIGHEST_INDEX) -> IdList:
    """Parse a list, checking all that can be checked before the last id is known."""
    ids = IdList(text.strip(), highest)
    if not any(span and used for span, used, _ in ids.regions(last=1)) and "N" not in text:
        raise BadInput(f"the list {quoted(text)} is empty", _HINT)
    return ids


def format_list(ids: Iterable[int]) -> str:
    """Format ids as the kernel prints them: sorted, with ranges, such as 0-3,8."""
    runs: list[list[int]] = []
    for number in sorted(set(ids)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def format_in_order(ids: Sequence[int]) -> str:
    """Format ids as a list that expands to them in this order."""
    return format_list(ids) if list(ids) == sorted(set(ids)) else ",".join(map(str, ids))


@lru_cache(maxsize=4096)
def format_cpus(cpus: CpuSet | None) -> str | None:
    return None if cpus is None else format_list(cpus)


@lru_cache(maxsize=4096)
def read_list(text: str | None) -> CpuSet | None:
    """Parse the list in a kernel file; None if the file is missing or holds no list."""
    if text is None or not re.fullmatch(r"[0-9,\-\s]*", text):
        return None
    try:
        return frozenset(IdList(text).expand(last=0))
    except BadInput:
        return None


@lru_cache(maxsize=4096)
def read_mask(text: str | None) -> CpuSet | None:
    """Parse the hexadecimal mask in a kernel file; None if the file is missing or holds no mask."""
    groups = (text or "").strip().split(",")
    if len(groups) > MAX_ITEMS // 32 or not all(re.fullmatch("[0-9a-f]{1,8}", g) for g in groups):
        return None
    bits = f"{int(''.join(group.zfill(8) for group in groups), 16):b}"
    return frozenset(cpu for cpu, bit in enumerate(reversed(bits)) if bit == "1")


def format_mask(cpus: Iterable[int]) -> str:
    """Format CPUs as a mask in 32-bit groups, the only form that the kernel reads beyond CPU 31."""
    mask = sum(1 << cpu for cpu in set(cpus))
    shifts = range(0, max(mask.bit_length(), 1), 32)
    return ",".join(f"{mask >> shift & 0xFFFFFFFF:08x}" for shift in reversed(shifts))
