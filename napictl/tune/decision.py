"""The rule that picks a preset. docs/tune.md states it for users."""

from collections.abc import Callable, Sequence
from itertools import compress
from math import inf, prod
from statistics import median
from typing import NamedTuple

from napictl.tune.results import Candidate, Result, measured
from napictl.tune.stats import LEAST_GAIN, clearly_lower, lacks_only_rounds

THROUGHPUT = "requests_per_second"
LATENCIES = ("p99_latency_ns", "mean_latency_ns", "p50_latency_ns")
_CPU = ("cpu_ns_per_request", "cpus_busy")
MOST_FAILURES = 0.01


class Decision(NamedTuple):
    """The recommended preset, or the reason why there is none."""

    goal: str
    verdict: str  # docs/tune.md lists them
    metrics: tuple[str, ...] = ()  # what the presets were ranked by
    choice: Candidate | None = None
    tied: tuple[Candidate, ...] = ()  # the others that the best does not beat
    failing: tuple[Candidate, ...] = ()  # ruled out, as too many requests failed
    few_rounds: bool = False  # whether more rounds like these would break the tie


def decide(results: Sequence[Result], goal: str) -> Decision:
    """Rank the candidates by the goal, and pick one if the differences are more than noise."""
    failing = tuple(result.candidate for result in results if _fails(result))
    usable = [result for result in results if result.candidate not in failing]
    metrics = _metrics(usable, goal)
    decision = Decision(goal, "noise", metrics, failing=failing)
    if not usable:
        return decision._replace(verdict="failures", metrics=())
    if not metrics:
        return decision._replace(verdict="no-data")
    if len(results) == 1:
        return decision._replace(verdict="alone")
    if len(usable[0].runs) == 1:
        return decision._replace(verdict="one-round")
    best = min(usable, key=lambda result: median(_costs(result, metrics)))
    leaders = [result for result in usable if not _beats(best, result, metrics)]
    choice = _choice(results[0], leaders, usable, metrics)
    tied = tuple(leader.candidate for leader in leaders if leader is not choice)
    few_rounds = any(_beats(best, other, metrics, lacks_only_rounds) for other in leaders)
    decision = decision._replace(tied=tied, few_rounds=few_rounds)
    if choice is None:
        return decision._replace(verdict="few-rounds" if few_rounds else "noise")
    return decision._replace(verdict="tie" if tied else "clear", choice=choice.candidate)


def _choice(
    baseline: Result, leaders: list[Result], usable: list[Result], metrics: Sequence[str]
) -> Result | None:
    """Return the leader to recommend, or None if the noise hides any difference.

    Only a difference from the baseline counts, as among all pairs noise too often makes one. Of the
    leaders within LEAST_GAIN of the best, the earliest wins.
    """
    if baseline in leaders and len(usable) > 1:
        return baseline if any(_beats(baseline, other, metrics) for other in usable) else None
    unopposed = baseline not in usable or len(usable) == 1
    better = [leader for leader in leaders if unopposed or _beats(leader, baseline, metrics)]
    costs = [median(_costs(leader, metrics)) for leader in better]
    close = (cost * (1 - LEAST_GAIN) <= min(costs) for cost in costs)
    return next(compress(better, close))


def _fails(result: Result) -> bool:
    """True if too many requests failed under this candidate, or none was served."""
    failed, served = result.summary("failed_share"), result.summary(THROUGHPUT)
    return bool(failed and failed.median > MOST_FAILURES) or bool(served and not served.median)


def _metrics(results: Sequence[Result], goal: str) -> tuple[str, ...]:
    """Choose the metrics to rank by, among those that every run has."""

    def first_known(*metrics: str) -> tuple[str, ...]:
        return tuple(m for m in metrics if measured(results, m))[:1]

    throughput, latency, cpu = first_known(THROUGHPUT), first_known(*LATENCIES), first_known(*_CPU)
    if goal == "balanced":  # by CPU alone, the longest timeout would win whatever it costs
        return throughput + latency + cpu if throughput or latency else ()
    return {"throughput": throughput, "latency": latency, "cpu": cpu}[goal]


def _costs(result: Result, metrics: Sequence[str]) -> list[float]:
    """Return each run's cost: the geometric mean of its metrics, with throughput inverted."""
    columns = [[_cost(metric, v) for v in result.values(metric) or ()] for metric in metrics]
    rows = zip(*columns, strict=True)
    return [inf if inf in row else prod(row) ** (1 / len(row)) for row in rows]


def _cost(metric: str, value: float) -> float:
    if metric != THROUGHPUT:
        return value
    return 1 / value if value else inf


def _beats(
    one: Result,
    other: Result,
    metrics: Sequence[str],
    test: Callable[[Sequence[float], Sequence[float]], bool] = clearly_lower,
) -> bool:
    """True if `one` costs less than `other` by `test`. Equal settings never beat each other."""
    differ = one.candidate.values != other.candidate.values
    return differ and test(_costs(one, metrics), _costs(other, metrics))
