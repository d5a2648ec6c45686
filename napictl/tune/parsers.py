"""Throughput and latency, from what a load generator printed."""

import json
import re
from typing import NamedTuple

from napictl.core.units import MS, SECOND, US

_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
_WRK_UNITS = {"us": US, "ms": MS, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
_WRK_TIME = rf"({_NUMBER})(us|ms|s|m|h)\b"
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_LARGEST = 1e18


class LoadReport(NamedTuple):
    """The fields after `source` are also the keys of the JSON line."""

    source: str | None = None
    requests_per_second: float | None = None
    mean_latency_ns: float | None = None
    p50_latency_ns: float | None = None
    p99_latency_ns: float | None = None
    failed_share: float | None = None


FIGURES = LoadReport._fields[1:]


def parse_output(text: str) -> LoadReport:
    """A JSON line wins, so that a wrapper can correct the tool that it runs."""
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r", "")  # memcaslap -S, and ssh -t
    return _json(text) or _wrk(text) or _memcaslap(text) or _mutilate(text) or LoadReport()


def _last(pattern: str, text: str) -> re.Match[str] | None:
    """The last line that starts so: a script may run its tool twice, first to warm up."""
    matches = list(re.finditer(rf"^[ \t]*{pattern}", text, re.MULTILINE | re.ASCII))
    return matches[-1] if matches else None


def _json(text: str) -> LoadReport | None:
    for line in reversed(text.splitlines()):
        if not line.lstrip().startswith("{"):
            continue
        try:
            document = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if document.keys() & FIGURES:
            return LoadReport("json", *(_figure(document.get(key)) for key in FIGURES))
    return None


def _figure(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value < _LARGEST else None  # also refuses NaN


def _wrk(text: str) -> LoadReport | None:
    start, rate = _last(r"Running \S+ test @", text), _last(rf"Requests/sec: +({_NUMBER})", text)
    if not rate:
        return None
    report = text[start.start() if start else 0 :]

    def latency(label: str) -> float | None:
        match = _last(rf"{label} +{_WRK_TIME}", report)
        # wrk leaves out the requests that timed out, and prints 0 if that is all of them.
        return (round(float(match[1]) * _WRK_UNITS[match[2]]) or None) if match else None

    done = _last(r"(\d{1,18}) requests in ", report)
    errors = re.findall(r"(?:connect|read|write|timeout|3xx responses:) (\d{1,18})", report)
    failed = sum(map(int, errors))
    return LoadReport(
        "wrk",
        float(rate[1]),
        latency("Latency"),
        latency(r"50(?:\.000)?%"),  # wrk2 prints the decimals
        latency(r"99(?:\.000)?%"),
        min(1.0, failed / max(1, int(done[1]))) if done else None,
    )


def _memcaslap(text: str) -> LoadReport | None:
    """Its histogram has one bucket per power of two, which is too coarse for percentiles."""
    rate = _last(rf"Run time: \S+ Ops: \d+ TPS: ({_NUMBER})", text)
    if not rate:
        return None
    mean = _last(rf"Total Statistics \(\d+ events\)\n.*\n.*\n +Avg: +({_NUMBER})", text)
    return LoadReport("memcaslap", float(rate[1]), float(mean[1]) * US if mean else None)


def _mutilate(text: str) -> LoadReport | None:
    """Its columns differ between versions, so they are found by their headings."""
    rate = _last(rf"Total QPS = ({_NUMBER})", text)
    if not rate:
        return None
    headings = _last(r"#type +(.*)", text)
    columns: dict[str, int] = {}
    for kind in ("read", "update"):  # a load of writes alone has only zeros for reads
        row = _last(rf"{kind}((?: +{_NUMBER})+) *$", text)
        if headings and row and not any(columns.values()):
            latencies = (round(float(cell) * US) for cell in row[1].split())
            columns = dict(zip(headings[1].split(), latencies, strict=False))
    mean, p50, p99 = (columns.get(heading) or None for heading in ("avg", "50th", "99th"))
    return LoadReport("mutilate", float(rate[1]), mean, p50, p99)
