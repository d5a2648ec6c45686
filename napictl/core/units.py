"""Parsing and formatting durations and counts, in exact integer arithmetic."""

import os
import re
from collections.abc import Callable

from napictl.core.errors import BadInput, quoted

US = 1_000
MS = 1_000_000
SECOND = 1_000_000_000
TICK_NS = SECOND // os.sysconf("SC_CLK_TCK")  # the unit of CPU times in /proc

_UNITS = {
    **dict.fromkeys(("ns", "nsec"), 1),
    **dict.fromkeys(("us", "µs", "μs", "usec"), US),
    **dict.fromkeys(("ms", "msec"), MS),
    **dict.fromkeys(("s", "sec"), SECOND),
}
_WAIT_UNITS = {**_UNITS, "m": 60 * SECOND, "min": 60 * SECOND, "h": 3600 * SECOND}
_LONGEST_WAIT = 7 * 24 * 3600 * SECOND
_MAX_LENGTH = 64
_DIGITS = "[0-9]+(?:_[0-9]+)*"
_DURATION = rf"({_DIGITS})?(?:\.({_DIGITS}))?\s*([^\W\d_]*)"
_DURATION_HINT = "write a number and a unit, such as 20us, 0.5ms or 2s"


def parse_timeout(text: str) -> int:
    """Parse a kernel timeout into nanoseconds. A bare number means nanoseconds."""
    return _parse_duration(text, {**_UNITS, "": 1})


def parse_wait(text: str) -> int:
    """Parse a time to wait, of at most a week, into nanoseconds. A bare number means seconds."""
    wait = _parse_duration(text, {**_WAIT_UNITS, "": SECOND})
    if wait > _LONGEST_WAIT:
        raise BadInput(f"{quoted(text)} is longer than a week", "give a shorter time, such as 60s")
    return wait


def wait_parser(shortest: int, objection: str, hint: str) -> Callable[[str], int]:
    """Return a `parse_wait` that refuses less than `shortest`, with this message and hint."""

    def parse(text: str) -> int:
        if (wait := parse_wait(text)) < shortest:
            raise BadInput(objection, hint)
        return wait

    return parse


def _parse_duration(text: str, units: dict[str, int]) -> int:
    _refuse_comma(text)
    match = re.fullmatch(_DURATION, text.strip()) if len(text) <= _MAX_LENGTH else None
    if not match or not (match[1] or match[2]):
        raise BadInput(f"{quoted(text)} is not a duration", _DURATION_HINT)
    scale = units.get(match[3].lower())
    if scale is None:
        raise BadInput(f"{quoted(text)} has the unknown unit '{match[3]}'", _DURATION_HINT)
    fraction = (match[2] or "").replace("_", "")
    if fraction and not match[3] and scale == 1:
        raise BadInput(f"{quoted(text)} has a decimal point but no unit", _DURATION_HINT)
    nanoseconds, rest = divmod(int((match[1] or "0") + fraction) * scale, 10 ** len(fraction))
    if rest:
        raise BadInput(f"{quoted(text)} is not a whole number of nanoseconds", "round it to 1ns")
    return int(nanoseconds)


def parse_count(text: str) -> int:
    _refuse_comma(text)
    if len(text) > _MAX_LENGTH or not re.fullmatch(_DIGITS, text.strip()):
        raise BadInput(
            f"{quoted(text)} is not a whole number of 0 or more", "write digits, such as 100"
        )
    return int(text)


def _refuse_comma(text: str) -> None:
    if re.search("[0-9],[0-9]", text):
        raise BadInput(
            f"{quoted(text)} is ambiguous: a comma can group thousands or mark decimals",
            "group with _ (20_000) and mark decimals with a point (0.5ms)",
        )


def looks_like_microseconds(text: str) -> bool:
    """True if a timeout is a bare number too small to be meant as nanoseconds."""
    return bool(re.fullmatch(_DIGITS, text.strip())) and 0 < int(text) < US


def format_scaled(value: int, scale: int) -> str:
    """Format value / scale as an exact decimal. The scale must be a power of ten."""
    whole, rest = divmod(value, scale)
    return f"{whole}.{rest:0{len(str(scale)) - 1}}".rstrip("0") if rest else str(whole)


def format_duration(nanoseconds: int) -> str:
    """Format a duration exactly and briefly, in a form that `parse_timeout` reads back."""
    for unit, scale in (("s", SECOND), ("ms", MS), ("us", US)):
        if nanoseconds >= scale:
            return format_scaled(nanoseconds, scale) + unit
    return f"{nanoseconds}ns" if nanoseconds else "0"


def format_measured(nanoseconds: int) -> str:
    """Format a duration that was measured, to three digits."""
    return format_duration(round(nanoseconds, 3 - len(str(nanoseconds))))


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 queue" or "2 queues"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"
