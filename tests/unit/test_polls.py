"""The figures that follow from a NAPI's polls, and finding its fields in the kernel."""

import struct
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from napictl.core.errors import Failure
from napictl.core.model import Napi
from napictl.core.polls import BUCKETS, Polls, together, waits_of
from napictl.core.units import MS, SECOND, US, format_measured
from napictl.host import napi_struct
from napictl.monitor.waits import late_ns


def poll(wait_ns, packets):
    """What the kernel's program counts for one poll."""
    units, bucket, counts = wait_ns >> 10, 0, [0] * BUCKETS
    while units >= 16:
        units, bucket = units >> 1, bucket + 8
    counts[bucket + units] = packets
    histogram = int.from_bytes(struct.pack(f"{BUCKETS}Q", *counts), sys.byteorder)
    return Polls(packets, waited_ns=wait_ns * packets, histogram=histogram, longest_ns=wait_ns)


@given(st.lists(st.tuples(st.integers(0, 60 * SECOND), st.integers(1, 64)), min_size=1))
def test_the_figures_are_those_of_the_single_packets(polls):
    waits = sorted(wait for wait, packets in polls for _ in range(packets))
    figures = waits_of(together(poll(*each) for each in polls), SECOND)
    assert (figures.mean_wait_ns, figures.longest_wait_ns) == (sum(waits) // len(waits), waits[-1])
    p99 = waits[-1 - len(waits) // 100]
    assert p99 - 1024 < figures.p99_wait_ns <= min(p99 * 9 / 8 + 1024, waits[-1])


def test_without_packets_only_an_ongoing_wait_is_known():
    assert waits_of(Polls(empty_polls=3, ongoing_ns=7), SECOND // 2) == (None, None, 7, 7, None, 6)


def test_an_ongoing_wait_is_the_latest_of_one_napi_and_the_longest_of_several():
    polls = Polls(ongoing_ns=9), Polls(ongoing_ns=2)
    assert (polls[0].then(polls[1]).ongoing_ns, together(polls).ongoing_ns) == (2, 9)


@pytest.mark.parametrize(
    ("defer", "flush", "timeout", "late"),
    [
        (100, 20 * US, 20 * MS, 18 * MS),
        (100, 5 * MS, 4 * MS, 10 * MS),  # deferral alone makes packets wait out this timeout
        (100, 20 * US, 2**64 - 1, 2**63 - 1),
        (0, 20 * US, 20 * MS, 0),
        (100, 20 * US, 0, 0),
    ],
)
def test_a_wait_is_late_at_about_the_suspend_timeout(defer, flush, timeout, late):
    values = {"defer-hard-irqs": defer, "gro-flush-timeout": flush, "irq-suspend-timeout": timeout}
    assert late_ns(Napi(1, None, values, None, None)) == late


@pytest.mark.parametrize(
    ("wait", "text"), [(0, "0"), (986, "986ns"), (20_050_860, "20.1ms"), (999_600, "1ms")]
)
def test_a_measured_time_has_three_digits(wait, text):
    assert format_measured(wait) == text


def btf(**members):
    """A forward declaration of napi_struct, and then the struct."""
    strings = b"\0not_napi_struct\0napi_struct\0"
    name = strings.rindex(b"napi_struct")
    types = struct.pack("6I", name, 7 << 24, 0, name, 1 << 31 | 4 << 24 | len(members), 512)
    for member, offset in members.items():
        types += struct.pack("3I", len(strings), 1, 8 * offset)
        strings += member.encode() + b"\0"
    header = struct.pack("HBB5I", 0xEB9F, 1, 0, 24, 0, len(types), len(types), len(strings))
    return header + types + strings


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(napi_struct, "_members", napi_struct._members.__wrapped__)
    for constant in ("_BTF", "_SYMBOLS"):
        monkeypatch.setattr(napi_struct, constant, tmp_path / constant)
    return tmp_path


def test_the_offsets_come_from_btf(kernel):
    (kernel / "_BTF").write_bytes(btf(state=0, defer_hard_irqs_count=28, timer=288, napi_id=396))
    assert napi_struct.offsets() == (0, 28, 396, 288)
    (kernel / "_BTF").write_bytes(btf(state=0, defer_hard_irqs_count=28, napi_id=396))
    with pytest.raises(Failure, match="has no timer"):
        napi_struct.offsets()


def test_without_btf_only_the_series_is_known(kernel):
    (kernel / "_SYMBOLS").write_text("0 T napi_busy_loop\n0 T napi_suspend_irqs\n")
    with pytest.raises(Failure, match="doesn't describe its types"):
        napi_struct.offsets()
    (kernel / "_SYMBOLS").write_text("0 T napi_busy_loop\n0 T napi_busy_loop_suspended\n")
    assert napi_struct.offsets().napi_id == 292
