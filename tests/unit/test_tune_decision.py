import random
from collections import Counter
from itertools import combinations
from types import SimpleNamespace

import pytest

from napictl.monitor.activity import Activity
from napictl.tune.decision import decide
from napictl.tune.experiment import Method, schedule
from napictl.tune.parsers import LoadReport
from napictl.tune.report import comparison_lines
from napictl.tune.results import Candidate, Result, Run, figures_of
from napictl.tune.stats import Summary, chance_of_order, clearly_lower

JITTER = (1.0, 1.01, 0.99, 1.02, 0.98)


def candidate(name):
    return Candidate(name, name, {"gro-flush-timeout": name})


def result(name, rate=None, p99=None, cpus=1.0, mean=None, failed=None, jitter=JITTER):
    def run(factor):
        served, average, tail = (value and value * factor for value in (rate, mean, p99))
        report = LoadReport("json", served, average, None, tail, failed)
        activity = Activity(10**9, (), {}, cpus, None, None, None)
        return Run("json", 1.0, figures_of(report, activity))

    return Result(candidate(name), [run(factor) for factor in jitter])


def outcome(results, goal):
    decision = decide(results, goal)
    return decision.verdict, decision.choice and decision.choice.label


def test_summary():
    summary = Summary.of([110, 90, 100, 130])
    assert summary == (105, 90, 130)
    assert summary.spread == 20 / 105
    assert Summary.of([0, 0]).spread is None


@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 3), (5, 5), (4, 6)])
def test_the_rank_test_agrees_with_counting_every_order(m, n):
    ranks = set(range(m + n))
    orders = [(low, ranks - set(low)) for low in combinations(ranks, m)]
    upsets = [sum(a > b for a in low for b in high) for low, high in orders]
    for (low, high), seen in zip(orders, upsets, strict=True):
        assert chance_of_order(low, high) == sum(u <= seen for u in upsets) / len(orders)


@pytest.mark.parametrize(
    ("low", "high", "clear"),
    [
        ([1], [100], False),
        ([10, 11], [18, 19], True),
        ([10, 11], [16, 17], False),
        ([10, 11, 12], [17, 18, 19], True),
        ([100] * 5, [102] * 5, False),  # certain, but too small to matter
        ([100] * 5, [104] * 5, True),
        ([104] * 5, [100] * 5, False),
        ([1, 2, 3, 4, 5], [6, 7, 8, 9, 10], True),
        ([1, 2, 3, 4, 6], [5, 7, 8, 9, 10], False),
        ([1] * 8 + [99], [2] * 9, True),  # more rounds forgive an outlier
        ([0] * 5, [0] * 5, False),
    ],
)
def test_what_counts_as_a_difference(low, high, clear):
    assert clearly_lower(low, high) is clear


@pytest.mark.parametrize(
    ("goal", "winner"),
    [("throughput", "fast"), ("latency", "quick"), ("cpu", "frugal"), ("balanced", "even")],
)
def test_each_goal_has_its_winner(goal, winner):
    results = [
        result("base", rate=100, p99=100, cpus=1),
        result("fast", rate=200, p99=200, cpus=2),
        result("quick", rate=100, p99=40, cpus=2),
        result("frugal", rate=100, p99=200, cpus=0.4),
        result("even", rate=150, p99=60, cpus=0.9),
    ]
    assert outcome(results, goal) == ("clear", winner)


@pytest.mark.parametrize("goal", ["throughput", "latency", "cpu", "balanced"])
def test_identical_candidates_yield_no_winner(goal):
    assert outcome([result(name, 100, 100) for name in "abc"], goal) == ("noise", None)


@pytest.mark.parametrize(
    ("presets", "rounds", "percent"), [(2, 5, 2), (6, 2, 5), (6, 3, 5), (6, 5, 5)]
)
def test_noise_alone_seldom_yields_a_recommendation(presets, rounds, percent):
    chance = random.Random(1)

    def verdict():
        jitters = ([chance.lognormvariate(0, 0.1) for _ in range(rounds)] for _ in range(presets))
        results = [result(str(n), rate=100, jitter=jitter) for n, jitter in enumerate(jitters)]
        return decide(results, "throughput").verdict

    verdicts = Counter(verdict() for _ in range(1000))
    assert verdicts["clear"] + verdicts["tie"] <= percent * 10


def test_the_same_settings_never_beat_each_other():
    first, second = result("a", rate=100), result("a#2", rate=200)
    second.candidate = first.candidate._replace(label="a#2")
    assert outcome([first, second], "throughput") == ("noise", None)


def test_a_tie_goes_to_the_earlier_preset():
    decision = decide([result("a", 50), result("b", 100), result("c", 101)], "throughput")
    assert (decision.verdict, decision.choice) == ("tie", candidate("b"))
    assert decision.tied == (candidate("c"),)


def test_an_earlier_preset_does_not_win_a_tie_by_being_erratic():
    erratic = result("b", 100, jitter=(0.8, 0.9, 1, 1.1, 1.6))
    assert outcome([result("a", 50), erratic, result("c", 150)], "throughput") == ("tie", "c")


def test_the_baseline_stays_unless_it_is_beaten():
    results = [result("a", 100), result("b", 101), result("c", 50)]
    assert outcome(results, "throughput") == ("tie", "a")


def test_a_preset_that_fails_requests_cannot_win():
    results = [result("a", 100, failed=0.001), result("b", 900, failed=0.5), result("c", 0)]
    decision = decide(results, "throughput")
    assert (decision.choice, decision.failing) == (candidate("a"), (candidate("b"), candidate("c")))
    assert outcome(results[1:], "throughput") == ("failures", None)


def test_a_goal_uses_only_figures_that_every_run_has():
    results = [result("a", p99=1, mean=20), result("b", p99=9, mean=10)]
    results[1].runs[2] = result("b", mean=10).runs[0]
    decision = decide(results, "latency")
    assert (decision.metrics, decision.choice) == (("mean_latency_ns",), candidate("b"))


def test_without_the_loads_figures_only_cpu_can_be_judged():
    results = [result("a", cpus=2), result("b", cpus=1)]
    assert outcome(results, "cpu") == ("clear", "b")
    for goal in ("latency", "throughput", "balanced"):
        assert outcome(results, goal) == ("no-data", None)


def test_one_round_or_one_preset_decides_nothing():
    once = [result("a", 1, jitter=[1]), result("b", 100, jitter=[1])]
    assert outcome(once, "throughput") == ("one-round", None)
    assert outcome([result("a", 1)], "throughput") == ("alone", None)


@pytest.mark.parametrize(
    ("latencies", "verdict", "words"),
    [
        ((23, 6), "few-rounds", "2 rounds are too few to tell a and b apart. Try --rounds 5."),
        ((6, 23), "few-rounds", "2 rounds are too few to tell a and b apart. Try --rounds 5."),
        ((6, 23, None), "tie", "2 rounds are too few to tell it from b. Try --rounds 5."),
        ((6, 7), "noise", "between a and b are within the noise"),
    ],
)
def test_too_few_rounds_are_not_called_noise(latencies, verdict, words):
    results = [
        result(name, p99=p99, jitter=(0.9, 1.1)) if p99 else result(name, p99=99, jitter=(1, 1))
        for name, p99 in zip("abc", latencies, strict=False)
    ]
    decision = decide(results, "latency")
    lines = comparison_lines(SimpleNamespace(stacks=()), results, decision)
    assert decision.verdict == verdict
    assert words in " ".join(line.text for line in lines)


def test_rounds_are_interleaved_and_change_their_order():
    steps = schedule([candidate(name) for name in "abc"], Method(["true"], 3, 1, 1, "cpu"))
    assert "".join(step.candidate.label for step in steps) == "a" + "abc" + "bac" + "cab"
    assert [step.round for step in steps] == [0, 1, 1, 1, 2, 2, 2, 3, 3, 3]
