from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from napictl.core.cpuset import format_list, format_mask, parse_list, read_list, read_mask
from napictl.core.errors import BadInput
from napictl.core.polling import GRO_FLUSH, NAPI_SETTINGS
from napictl.core.presets import matching_presets, parse_preset
from napictl.core.units import format_duration, parse_count, parse_timeout, parse_wait
from tests.support.properties import seeded

cpu_sets = st.frozensets(st.integers(0, 600))
near_misses = st.text("0123456789_.,-:/ Nalumsµn", max_size=12) | st.text(max_size=8)


@pytest.mark.parametrize(
    ("text", "nanoseconds"),
    [
        *(
            (text, 20_000)
            for text in ("20us", "20µs", "20μs", "20 us", "20000ns", "20_000", " 20US ")
        ),
        ("0.5ms", 500_000),
        (".5ms", 500_000),
        ("2S", 2_000_000_000),
        ("0", 0),
        ("1.001us", 1001),
        ("9007199.254740993s", 2**53 + 1),  # the first integer that a float cannot hold
    ],
)
def test_timeouts(text, nanoseconds):
    assert parse_timeout(text) == nanoseconds


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("20,000", "ambiguous"),
        ("0,5ms", "ambiguous"),
        ("20.000", "no unit"),
        ("0.5ns", "whole number"),
        ("5m", "unknown unit"),
        ("18446744073709551616", "more than the kernel takes"),
        *(
            (text, "not a duration")
            for text in ("", "-1", "1e3", "us", "1__0", "\u0662us", "9" * 5000)
        ),
    ],
)
def test_bad_timeouts(text, reason):
    with pytest.raises(BadInput, match=reason):
        GRO_FLUSH.parse(text)


def test_a_bare_wait_is_seconds():
    assert [parse_wait(text) for text in ("2", "0.5", "2min")] == [
        2 * 10**9,
        5 * 10**8,
        120 * 10**9,
    ]


@pytest.mark.parametrize(
    ("text", "doubted"), [("1", 1), ("999", 1), ("0", 0), ("1000", 0), ("5ns", 0)]
)
def test_small_bare_numbers_are_doubted(text, doubted):
    assert bool(GRO_FLUSH.doubt(text)) == doubted


@seeded
@given(st.integers(0, 2**64 - 1))
def test_durations_survive_printing(nanoseconds):
    assert parse_timeout(format_duration(nanoseconds)) == nanoseconds


@seeded
@given(
    st.integers(0, 10**12), st.integers(0, 999), st.sampled_from([("us", 3), ("ms", 6), ("s", 9)])
)
def test_durations_are_exact(whole, thousandths, unit):
    number = f"{whole}.{thousandths:03}"
    assert parse_timeout(number + unit[0]) == Fraction(number) * 10 ** unit[1]


@seeded
@given(near_misses)
def test_any_text_parses_or_is_refused_with_a_hint(text):
    for parse in (parse_timeout, parse_wait, parse_count, parse_list, parse_preset):
        try:
            assert parse(text) is not None
        except BadInput as error:
            assert error.hint


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("3,1, 2", [3, 1, 2]),
        ("2,2", [2, 2]),
        ("0-2,,6\n", [0, 1, 2, 6]),
        ("0-7:2/4", [0, 1, 4, 5]),
        ("1-N:1/3", [1, 4, 7]),
        ("N", [7]),
        ("5-N", [5, 6, 7]),
        ("ALL:1/4", [0, 4]),
    ],
)
def test_lists(text, ids):
    assert parse_list(text).expand(last=7) == ids


@pytest.mark.parametrize(
    "text",
    [
        "",
        ",",
        "3-1",
        "1-",
        "-1",
        "a",
        "0-7:3/2",
        "0-7:1/0",
        "0-7:0/2",
        "3:1/2",
        "0-4000000000",
        "0x1",
    ],
)
def test_bad_lists(text):
    with pytest.raises(BadInput):
        parse_list(text)


@seeded
@given(cpu_sets)
def test_lists_and_masks_survive_printing(cpus):
    assert read_list(format_list(cpus)) == cpus
    assert read_mask(format_mask(cpus)) == cpus


def test_masks_have_whole_groups():
    assert format_mask([64]) == "00000001,00000000,00000000"
    assert read_mask("00,00000001,00000000\n") == read_mask("1,00000000") == {32}


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("base", (0, 0, 0, 0, 0, "off")),
        ("defer0.5", (100, 500, 0, 0, 0, "off")),
        ("napibusy", (100, 200_000, 0, 64, 64, "on")),
        ("fullbusy", (100, 5_000_000, 0, 1000, 64, "on")),
        ("suspend37", (100, 37_000, 20_000_000, 0, 64, "on")),
    ],
)
def test_presets(name, row):
    preset = parse_preset(name.upper())
    keys = ["defer-hard-irqs", "gro-flush-timeout", "irq-suspend-timeout"]
    keys += ["busy-poll-usecs", "busy-poll-budget", "prefer-busy-poll"]
    assert preset.values == dict(zip(keys, row, strict=True))
    assert name in matching_presets(preset.only(NAPI_SETTINGS))


@pytest.mark.parametrize("name", ["defer0", "defer", "deferX", "suspend-1", "suspend0,5", "bass"])
def test_bad_presets(name):
    with pytest.raises(BadInput):
        parse_preset(name)


def test_other_values_match_no_preset():
    assert matching_presets({"defer-hard-irqs": 100, "gro-flush-timeout": 0}) == []
    assert matching_presets({"defer-hard-irqs": 1, "gro-flush-timeout": 20_000}) == []
