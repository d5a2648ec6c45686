"""An experiment's comparison and recommendation, for a person and as JSON."""

import shlex
import textwrap
from collections.abc import Callable, Sequence
from functools import partial

from napictl.core.polling import EPOLL_SETTINGS, NAPI_SETTINGS
from napictl.core.units import MS, SECOND, US, counted, format_duration
from napictl.render.changes import change_lines
from napictl.render.devices import stack_lines
from napictl.render.documents import Document, change_document, stack_document, values_document
from napictl.render.output import Line
from napictl.render.table import UNKNOWN, table
from napictl.tune.candidates import Setup
from napictl.tune.decision import MOST_FAILURES, Decision
from napictl.tune.experiment import Method
from napictl.tune.results import Candidate, Result, measured
from napictl.tune.stats import ROUNDS_FOR_RANKS

_WRAP = 79
_METRIC_NAMES = {
    "requests_per_second": "throughput",
    "p99_latency_ns": "p99 latency",
    "p50_latency_ns": "median latency",
    "mean_latency_ns": "mean latency",
    "cpu_ns_per_request": "CPU time per request",
    "cpus_busy": "CPU use",
}


def _three_digits(units: Sequence[tuple[str, int]], value: float) -> str:
    rounded = float(f"{value:.3g}")
    unit, size = next((u for u in units if rounded >= u[1]), units[-1])
    return f"{rounded / size:g}{unit}"


_rate = partial(_three_digits, (("M", 10**6), ("k", 1000), ("", 1)))
_time = partial(_three_digits, (("s", SECOND), ("ms", MS), ("us", US), ("ns", 1)))
_percent = "{:.0%}".format
_Columns = Sequence[tuple[str, str, Callable[[float], str]]]
_FROM_THE_LOAD: _Columns = (
    ("REQUESTS/S", "requests_per_second", _rate),
    ("MEAN", "mean_latency_ns", _time),
    ("P50", "p50_latency_ns", _time),
    ("P99", "p99_latency_ns", _time),
)
_FROM_THE_HOST: _Columns = (
    ("CPU", "cpus_busy", _percent),
    ("CPU/REQUEST", "cpu_ns_per_request", _time),
    ("PACKETS/S", "packets_per_second", _rate),
    ("IRQ/PACKET", "interrupts_per_packet", "{:.3f}".format),
    ("POLLED", "busy_polled_share", _percent),
)


def comparison_lines(setup: Setup, results: Sequence[Result], decision: Decision) -> list[Line]:
    """Return the tables of results, followed by the recommendation."""
    rounds = len(results[0].runs)
    lines = stack_lines(setup.stacks)
    for columns in (_FROM_THE_LOAD, _FROM_THE_HOST):
        rows = [
            [r.candidate.label, *(_cell(r, *column[1:]) for column in columns)] for r in results
        ]
        if any(cell != UNKNOWN for row in rows for cell in row[1:]):
            lines += [*table(["PRESET", *(column[0] for column in columns)], rows), Line("")]
    legend = f"Medians of {rounds} rounds, +- half the range. " if rounds > 1 else ""
    lines += [Line(f"{legend}CPU is the host's; 100% is one CPU.", "dim"), Line("")]
    if decision.failing:
        failing = _listed([candidate.label for candidate in decision.failing])
        lines += _wrapped(f"Ruled out, as over {MOST_FAILURES:.0%} of requests failed: {failing}.")
    return lines + _wrapped(_conclusion(decision, rounds), "bold")


def _cell(result: Result, metric: str, show: Callable[[float], str]) -> str:
    """Format a metric's median, with its spread where that means anything."""
    summary = result.summary(metric)
    if summary is None:
        return UNKNOWN
    if len(result.runs) == 1 or summary.spread is None or show(summary.median) == show(0):
        return show(summary.median)
    return f"{show(summary.median)} +-{summary.spread:.0%}"


def _wrapped(text: str, style: str = "") -> list[Line]:
    return [Line(part, style) for part in textwrap.wrap(text, _WRAP, break_on_hyphens=False)]


def _listed(words: Sequence[str]) -> str:
    """Join words as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _conclusion(decision: Decision, rounds: int) -> str:
    basis = _listed([_METRIC_NAMES[metric] for metric in decision.metrics])
    tied = _listed([candidate.label for candidate in decision.tied])
    more = f"--rounds {ROUNDS_FOR_RANKS}" if rounds < ROUNDS_FOR_RANKS else "more rounds"
    if decision.choice:
        caveat = f" The difference from {tied} is within the noise." if tied else ""
        if decision.few_rounds:
            caveat = f" {rounds} rounds are too few to tell it from {tied}. Try {more}."
        return f"Recommended: {decision.choice.label}, by {basis}.{caveat}"
    reasons = {
        "noise": f"by {basis}, the differences between {tied} are within the noise. "
        f"Longer runs or {more} may tell the presets apart.",
        "few-rounds": f"by {basis}, {rounds} rounds are too few to tell {tied} apart. Try {more}.",
        "one-round": f"one round cannot tell a difference from noise. Try {more}.",
        "alone": "there is no other preset to compare with.",
        "failures": "lighten the load, or fix what fails.",
        "no-data": f"--goal {decision.goal} needs figures that are missing."
        + ("" if decision.goal == "cpu" else " --goal cpu needs none from the load command."),
    }
    return f"No recommendation: {reasons[decision.verdict]}"


def dry_run_lines(setup: Setup, method: Method) -> list[Line]:
    """List what each candidate would change, and the command that would be run."""
    lines = stack_lines(setup.stacks)
    for candidate in setup.candidates:
        listed = change_lines(candidate.changes) or [Line("Nothing to change.")]
        lines += [Line(f"{candidate.label}:", "bold")]
        lines += [*(line._replace(text=f"  {line.text}") for line in listed), Line("")]
    return [
        *lines,
        Line(
            f"{counted(method.warm_ups, 'warm-up')} and {counted(method.rounds, 'round')}, "
            f"with up to {format_duration(method.timeout_ns)} for each run of:"
        ),
        Line(f"  {shlex.join(method.argv)}"),
    ]


def dry_run_document(setup: Setup, method: Method) -> Document:
    presets = [
        _candidate(candidate) | {"changes": list(map(change_document, candidate.changes))}
        for candidate in setup.candidates
    ]
    return _setup(setup, method) | {"dry_run": True, "presets": presets}


def comparison_document(
    setup: Setup, method: Method, results: Sequence[Result], decision: Decision
) -> Document:
    return _setup(setup, method) | {
        "dry_run": False,
        "presets": [_result(result) for result in results],
        "missing": [m for m in results[0].runs[0].figures if not measured(results, m)],
        "goal": decision.goal,
        "ranked_by": list(decision.metrics),
        "verdict": decision.verdict,
        "recommended": decision.choice.preset if decision.choice else None,
        "tied": [candidate.label for candidate in decision.tied],
        "ruled_out": [candidate.label for candidate in decision.failing],
    }


def _setup(setup: Setup, method: Method) -> Document:
    return {
        "changes": [],  # as for every command that writes: what stays changed
        "devices": [device.name for device in setup.devices],
        "stacks": [stack_document(stack) for stack in setup.stacks],
        "command": list(method.argv),
        "rounds": method.rounds,
        "warm_ups": method.warm_ups,
        "timeout_ns": method.timeout_ns,
    }


def _candidate(candidate: Candidate) -> Document:
    written = [s for s in NAPI_SETTINGS + EPOLL_SETTINGS if s.name in candidate.values]
    return {"name": candidate.label, "values": values_document(written, candidate.values)}


def _result(result: Result) -> Document:
    summaries = {metric: result.summary(metric) for metric in result.runs[0].figures}
    return _candidate(result.candidate) | {
        "summary": {metric: s._asdict() if s else None for metric, s in summaries.items()},
        "runs": [
            {"format": run.source, "seconds": run.seconds, "held": run.held, **run.figures}
            for run in result.runs
        ],
    }
