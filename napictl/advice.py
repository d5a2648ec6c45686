"""Combinations of NAPI values that the kernel accepts but that cannot work, or that hurt."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from napictl.settings import DEFER, GRO_FLUSH, SUSPEND, Value
from napictl.units import MS, format_duration

NOTICEABLE_DELAY = 1 * MS


class Concern(NamedTuple):
    id: str
    message: str


def concerns(values: Mapping[str, Value | None], partial: bool = False) -> Iterator[Concern]:
    """A missing value counts as 0, unless `partial` says that something else may give it."""
    defer, flush, suspend = (int(values.get(s.name) or 0) for s in (DEFER, GRO_FLUSH, SUSPEND))
    zero = [s for s in (DEFER, GRO_FLUSH) if values.get(s.name, partial) in (0, None)]
    if suspend and zero:
        yield Concern(
            "suspend-without-deferral",
            f"{SUSPEND.name} does nothing while {DEFER.name} or {GRO_FLUSH.name} is 0",
        )
    elif defer and GRO_FLUSH in zero:
        yield Concern(
            "defer-without-timeout", f"{DEFER.name} does nothing while {GRO_FLUSH.name} is 0"
        )
    if suspend and suspend <= flush:
        yield Concern(
            "suspend-not-above-flush",
            f"{SUSPEND.name} {format_duration(suspend)} is not above "
            f"{GRO_FLUSH.name} {format_duration(flush)}, so it suspends nothing",
        )
    if flush >= NOTICEABLE_DELAY:
        yield Concern(
            "long-flush-timeout",
            f"{GRO_FLUSH.name} can delay all traffic on these queues, ssh included, "
            f"by {format_duration(flush)} a packet",
        )
