import pytest

from benchmarks.comparison.interval import Interval


@pytest.mark.parametrize(
    ("count", "expected"),
    [(4, (2.5, 0, float("inf"))), (5, (3, 1, 5)), (8, (4.5, 2, 7)), (11, (6, 3, 9))],
)
def test_the_ranks_are_those_of_the_sign_test(count, expected):
    assert Interval.of(range(count, 0, -1)) == expected


@pytest.mark.parametrize(
    ("target", "verdict"),
    [
        ({"low": 1}, "met"),
        ({"low": 1.5}, "not resolved"),
        ({"low": 3.1}, "**missed**"),
        ({"high": 3}, "met"),
        ({"high": 2.5}, "not resolved"),
        ({"high": 0.9}, "**missed**"),
    ],
)
def test_only_a_whole_interval_decides(target, verdict):
    assert Interval(2, 1, 3).verdict(**target) == verdict
