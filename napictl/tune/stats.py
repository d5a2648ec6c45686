"""Medians, spread, and whether a difference between two sets of runs is more than noise."""

from collections.abc import Sequence
from functools import cache
from math import comb
from statistics import median
from typing import NamedTuple

LEAST_GAIN = 0.03  # a smaller relative difference between medians doesn't count
SIGNIFICANCE = 0.005
ROUNDS_FOR_RANKS = 5  # with fewer, no order of the runs is as rare as SIGNIFICANCE
# For fewer rounds: the gap that two sets of runs need between them, in multiples of the wider
# one's range. In a simulation, noise made such a gap about as rarely as SIGNIFICANCE.
_GAP_IN_RANGES = {2: 6, 3: 2, 4: 1}


class Summary(NamedTuple):
    """The median and extremes of one metric over several runs."""

    median: float
    lowest: float
    highest: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Summary":
        return cls(median(values), min(values), max(values))

    @property
    def range(self) -> float:
        return self.highest - self.lowest

    @property
    def spread(self) -> float | None:
        """Half the range, as a share of the median."""
        return self.range / 2 / self.median if self.median else None


def clearly_lower(low: Sequence[float], high: Sequence[float]) -> bool:
    """True if `low` is below `high` by more than LEAST_GAIN, and by more than noise explains."""
    ours, theirs = Summary.of(low), Summary.of(high)
    rounds = min(len(low), len(high))
    if rounds < 2 or ours.median >= theirs.median * (1 - LEAST_GAIN):
        return False
    if rounds < ROUNDS_FOR_RANKS:
        gap = theirs.lowest - ours.highest
        return gap > _GAP_IN_RANGES[rounds] * max(ours.range, theirs.range)
    return chance_of_order(low, high) <= SIGNIFICANCE


def lacks_only_rounds(low: Sequence[float], high: Sequence[float]) -> bool:
    """True if `low` is not yet clearly lower, but more rounds like these would make it so."""
    apart = max(low) < min(high) and median(low) < median(high) * (1 - LEAST_GAIN)
    return apart and not clearly_lower(low, high)


def chance_of_order(low: Sequence[float], high: Sequence[float]) -> float:
    """Return the p-value of the exact, one-sided Mann-Whitney test that `low` is lower.

    A tie counts against the difference.
    """
    inversions = sum(a >= b for a in low for b in high)
    orders = _orders_by_inversions(len(low), len(high))
    return sum(orders[: inversions + 1]) / comb(len(low) + len(high), len(low))


@cache
def _orders_by_inversions(m: int, n: int) -> list[int]:
    """Count the ways to interleave m and n values, for each number of inverted pairs.

    These are the Gaussian binomial's coefficients: the product of (1 - q^(n+i)) / (1 - q^i).
    """
    counts = [1] + [0] * (m * n)
    for i in range(1, m + 1):
        for power in range(m * n, n + i - 1, -1):
            counts[power] -= counts[power - n - i]
        for power in range(i, m * n + 1):
            counts[power] += counts[power - i]
    return counts
