"""The files in load-output/ are what wrk 4.1.0 and libmemcached 1.1's memcaslap printed."""

from pathlib import Path

import pytest

from napictl.tune.parsers import LoadReport, parse_output

# mutilate isn't packaged. These follow the layout in its README, with figures of our own.
MUTILATE = """\
#type       avg     min     1st     5th    10th    90th    95th    99th
read      210.5    60.0    71.2    80.4    95.0   330.1   402.7   911.3
update      0.0     0.0     0.0     0.0     0.0     0.0     0.0     0.0
op_q        1.0     1.0     1.0     1.0     1.0     1.1     1.1     1.1

Total QPS = 40000.2 (200001 / 5.0s)

Misses = 0 (0.0%)
"""
MUTILATE_WRITING = """\
#type       avg     std     min    50th    99th
read        0.0     0.0     0.0     0.0     0.0
update     80.0     9.0    50.0    77.5   120.0

Total QPS = 900.0 (4500 / 5.0s)
"""


def printed(name):
    return (Path(__file__).parent / "load-output" / f"{name}.txt").read_text()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("wrk-plain", LoadReport("wrk", 5841.95, 715_850, None, None, 0)),
        ("wrk-latency", LoadReport("wrk", 5265.78, 794_210, 677_000, 3_010_000, 0)),
        ("wrk-slow", LoadReport("wrk", 1.33, 1.1e9, 1.1e9, 1.1e9, 0)),
        ("wrk-not-found", LoadReport("wrk", 6121.66, 373_980, 292_000, 2_330_000, 1)),
        ("wrk-timeouts", LoadReport("wrk", 1.33, None, None, None, 1)),
        ("memcaslap-plain", LoadReport("memcaslap", 52404)),
        ("memcaslap-statistics", LoadReport("memcaslap", 44487, 179_000)),
    ],
)
def test_real_output(name, expected):
    assert parse_output(printed(name)) == expected
    through_ssh = ("Welcome!\n" + printed(name)).replace("\n", "\r\n")
    assert parse_output(through_ssh) == expected


def test_the_last_report_counts_and_borrows_nothing_from_the_first():
    assert parse_output(printed("wrk-not-found") + printed("wrk-plain")) == parse_output(
        printed("wrk-plain")
    )


@pytest.mark.parametrize("name", ["wrk-latency", "memcaslap-statistics"])
def test_a_report_without_its_rate_is_no_report(name):
    text = printed(name)
    assert (
        parse_output(text[: max(text.find("Requests/sec"), text.find("Run time"))]) == LoadReport()
    )


def test_mutilate():
    assert parse_output(MUTILATE) == LoadReport("mutilate", 40000.2, 210_500, None, 911_300)
    assert parse_output(MUTILATE_WRITING) == LoadReport("mutilate", 900, 80_000, 77_500, 120_000)


def test_the_last_json_line_with_a_known_key_beats_everything():
    text = '{"requests_per_second": 1}\n{"requests_per_second": 2, "p99_latency_ns": 7, "x": []}\n'
    text += printed("wrk-plain") + '{"log": "done"}\n{broken\n'
    assert parse_output(text) == LoadReport("json", 2, p99_latency_ns=7)


@pytest.mark.parametrize("value", ['"5"', "true", "-1", "NaN", "Infinity", "null", "9" * 400])
def test_a_json_value_that_is_no_figure_is_missing(value):
    line = f'{{"requests_per_second": {value}, "p50_latency_ns": 3}}'
    assert parse_output(line) == LoadReport("json", p50_latency_ns=3)


@pytest.mark.parametrize(
    "text", ["", "64 bytes from 10.0.0.1", "[1]", pytest.param('{"a":' * 100_000, id="deep"), "\0"]
)
def test_other_output_gives_nothing(text):
    assert parse_output(text) == LoadReport()
