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
_LATENCY_HINTS = {
    "memcaslap": "add -S 1s to memcaslap",
    "json": "add p99_latency_ns to the JSON line",
}
_P99_HINTS = {
    "wrk": "add --latency to wrk",
    "memcaslap": "memcaslap prints no percentiles",
    "json": "add p99_latency_ns to the JSON line",
}


def caveats(results: Sequence[Result]) -> list[Notice]:
    """List the notes and warnings that go with an experiment's results."""
    return [*_missing_figures(results), *_weak_load(results), *_changed_settings(results)]


def _missing_figures(results: Sequence[Result]) -> Iterator[Notice]:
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
        what, remedies = ("p99 latency", _P99_HINTS) if some else ("latency", _LATENCY_HINTS)
        remedy = remedies.get(sources.pop() or "", "the load command printed none")
        yield Notice("note", f"{what} is missing: {remedy}")


def _weak_load(results: Sequence[Result]) -> Iterator[Notice]:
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
    """True if no more packets arrived during the run than an idle link sees."""
    rate = run.figures["packets_per_second"]
    return rate is not None and rate < max(_IDLE_PACKETS_PER_SECOND, _IDLE_PACKETS / run.seconds)


def _changed_settings(results: Sequence[Result]) -> Iterator[Notice]:
    for result in results:
        if not all(run.held for run in result.runs):
            yield Notice(
                "warning",
                f"{result.candidate.label} was not in force everywhere at the end of a run: "
                "a link or a worker restarted, or something else writes these settings",
            )
