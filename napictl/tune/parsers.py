"""Reading throughput and latency from a load generator's output."""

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
    """The figures that a load command printed. Those after `source` are the JSON line's keys."""

    source: str | None = None
    requests_per_second: float | None = None
    mean_latency_ns: float | None = None
    p50_latency_ns: float | None = None
    p99_latency_ns: float | None = None
    failed_share: float | None = None


FIGURES = LoadReport._fields[1:]


def parse_output(text: str) -> LoadReport:
    """Read the figures from a JSON line, or from the report of wrk, memcaslap or mutilate.

    A JSON line wins, so that a wrapper can correct the tool that it runs.
    """
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r", "")  # memcaslap -S, and ssh -t
    return _json(text) or _wrk(text) or _memcaslap(text) or _mutilate(text) or LoadReport()


def _last_line(pattern: str, text: str) -> re.Match[str] | None:
    """Match the last line that starts with the pattern, as a script may do a warm-up run first."""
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
    start, rate = (
        _last_line(r"Running \S+ test @", text),
        _last_line(rf"Requests/sec: +({_NUMBER})", text),
    )
    if not rate:
        return None
    report = text[start.start() if start else 0 :]

    def latency(label: str) -> float | None:
        match = _last_line(rf"{label} +{_WRK_TIME}", report)
        # wrk leaves out the requests that timed out, and prints 0 if that is all of them.
        return (round(float(match[1]) * _WRK_UNITS[match[2]]) or None) if match else None

    done = _last_line(r"(\d{1,18}) requests in ", report)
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
    """Read memcaslap's rate and mean. Its power-of-two histogram is too coarse for percentiles."""
    rate = _last_line(rf"Run time: \S+ Ops: \d+ TPS: ({_NUMBER})", text)
    if not rate:
        return None
    mean = _last_line(rf"Total Statistics \(\d+ events\)\n.*\n.*\n +Avg: +({_NUMBER})", text)
    return LoadReport("memcaslap", float(rate[1]), float(mean[1]) * US if mean else None)


def _mutilate(text: str) -> LoadReport | None:
    """Read mutilate's report. Columns are found by heading, as they differ between versions."""
    rate = _last_line(rf"Total QPS = ({_NUMBER})", text)
    if not rate:
        return None
    headings = _last_line(r"#type +(.*)", text)
    columns: dict[str, int] = {}
    for kind in ("read", "update"):  # a load of writes alone has only zeros for reads
        row = _last_line(rf"{kind}((?: +{_NUMBER})+) *$", text)
        if headings and row and not any(columns.values()):
            latencies = (round(float(cell) * US) for cell in row[1].split())
            columns = dict(zip(headings[1].split(), latencies, strict=False))
    mean, p50, p99 = (columns.get(heading) or None for heading in ("avg", "50th", "99th"))
    return LoadReport("mutilate", float(rate[1]), mean, p50, p99)
