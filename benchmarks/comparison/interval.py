"""A median, and the range in which the true one lies."""

from collections.abc import Iterable
from math import comb
from statistics import median
from typing import NamedTuple

CONFIDENCE = 0.9


class Interval(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Interval":
        """By the sign test, which outliers don't upset. Too few values bound nothing."""
        ordered = sorted(values)
        n, tail = len(ordered), (1 - CONFIDENCE) / 2
        outside = sum(sum(comb(n, i) for i in range(k + 1)) <= tail * 2**n for k in range(n))
        if not outside:
            return cls(median(ordered), 0, float("inf"))
        return cls(median(ordered), ordered[outside - 1], ordered[-outside])

    def verdict(self, low: float = 0, high: float = float("inf")) -> str:
        if low <= self.low and self.high <= high:
            return "met"
        return "**missed**" if self.high < low or self.low > high else "not resolved"
