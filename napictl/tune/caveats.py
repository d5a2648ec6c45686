"""What an experiment could not measure, and reasons to distrust what it did."""

from collections.abc import Iterator, Sequence

from napictl.core.commands import napictl
from napictl.core.plan import Notice
from napictl.core.polling import PREFER
from napictl.monitor.activity import is_engaged
from napictl.tune.decision import LATENCIES, THROUGHPUT
from napictl.tune.results import Result, Run, measured

# An idle link still sees some packets.
_IDLE_PACKETS, _IDLE_PACKETS_PER_SECOND = 100, 10
_SHORTEST_RUN_S = 1.0  # the kernel counts idle time in steps of 10 ms
_FOR_LATENCY = {
    "memcaslap": "add -S 1s to memcaslap",
    "json": "add p99_latency_ns to the JSON line",
}
_FOR_P99 = {
    "wrk": "add --latency to wrk",
    "memcaslap": "memcaslap prints no percentiles",
    "json": "add p99_latency_ns to the JSON line",
}


def caveats(results: Sequence[Result]) -> list[Notice]:
    return [*_unread(results), *_unsound(results), *_disturbed(results)]


def _unread(results: Sequence[Result]) -> Iterator[Notice]:
    sources = {run.source for result in results for run in result.runs}
    if None in sources:
        which = "the load command's output" if len(sources) == 1 else "the output of some runs"
        yield Notice(
            "warning",
            f"throughput and latency are missing: {which} is not that of wrk, memcaslap or "
            'mutilate, and has no line like {"requests_per_second": 9500, "p99_latency_ns": 80000}',
        )
        return
    if not measured(results, THROUGHPUT):
        yield Notice("note", f"throughput is missing: add {THROUGHPUT} to the JSON line")
    if not measured(results, LATENCIES[0]):
        some = any(measured(results, metric) for metric in LATENCIES)
        what, remedies = ("p99 latency", _FOR_P99) if some else ("latency", _FOR_LATENCY)
        remedy = remedies.get(sources.pop() or "", "the load command printed none")
        yield Notice("note", f"{what} is missing: {remedy}")


def _unsound(results: Sequence[Result]) -> Iterator[Notice]:
    if all(_is_quiet(run) for result in results for run in result.runs):
        yield Notice(
            "warning",
            "hardly a packet arrived, so the presets had nothing to act on; "
            "send the load through this interface, from another machine",
        )
        return
    if all(run.seconds < _SHORTEST_RUN_S for result in results for run in result.runs):
        yield Notice("warning", "runs of under a second are too short to measure CPU use well")
    for result in results:
        label, share = result.candidate.label, result.summary("busy_polled_share")
        polls = result.candidate.values.get(PREFER.name) == "on"
        if polls and share and not is_engaged(share.highest):
            yield Notice(
                "warning",
                f"{label} busy-polled next to nothing: the load is light, "
                f"or '{napictl('doctor')}' with the same --pid or --unit says why",
            )


def _is_quiet(run: Run) -> bool:
    rate = run.figures["packets_per_second"]
    return rate is not None and rate < max(_IDLE_PACKETS_PER_SECOND, _IDLE_PACKETS / run.seconds)


def _disturbed(results: Sequence[Result]) -> Iterator[Notice]:
    for result in results:
        if not all(run.held for run in result.runs):
            yield Notice(
                "warning",
                f"{result.candidate.label} was not in force everywhere at the end of a run: "
                "a link or a worker restarted, or something else writes these settings",
            )
