import itertools
import json
import os
import re
import signal
import termios

import pytest

from napictl.nic.survey import DeviceSurvey
from tests.support.namespaces import add_veth, sh
from tests.support.running import eventually, napictl, spawn
from tests.support.terminal import on_terminal
from tests.support.traffic import Wire

FAST = ("--interval", "50ms")
GIVEN_BACK = "\x1b[?7h\x1b[?25h\x1b[?1049l"


def test_json_is_one_document_on_each_line_with_null_for_unknown(v0):
    lines = napictl("top", "--json", "--count", 3, *FAST).out.splitlines()
    assert len(lines) == 3
    for document in map(json.loads, lines):
        [device] = document["devices"]
        assert (document["version"], device["name"]) == (1, "v0")
        assert document["interval_ns"] > 0
        assert device["packets_per_second"] >= 0
        assert device["interrupts_per_second"] is None
        assert [queue["packets_per_second"] for queue in device["queues"]] == [None] * 4


def test_the_rates_add_up_to_the_packets_sent():
    wire = Wire("v0", "v1")
    with spawn("top", "--json", *FAST) as top:
        try:
            top.stdout.readline()
            wire.send(100)
            counted = 0

            def has_counted_all():
                nonlocal counted
                report = json.loads(top.stdout.readline())
                counted += report["devices"][0]["packets_per_second"] * report["interval_ns"] / 1e9
                return counted > 99.5

            eventually(has_counted_all)
        finally:
            top.kill()
    assert counted == pytest.approx(100)


def test_a_pipe_gets_plain_reports(v0):
    napictl("set", v0, "--preset", "suspend20")
    out = napictl("top", "--count", 2, *FAST).out
    assert "\x1b" not in out
    assert len(re.findall(r"^v0 +rx0-3 +suspend20( +-){12}$", out, re.M)) == 2


@pytest.mark.parametrize("form", [(), ("--json",)])
def test_a_closed_pipe_ends_it_silently(v0, form):
    with spawn("top", *FAST, *form) as top:
        top.stdout.readline()
        top.stdout.close()
        assert (top.wait(60), top.stderr.read()) == (0, "")


def test_it_works_inside_a_named_namespace(v0):
    sh("ip netns add blue")
    sh("ip -n blue link add b0 type veth peer name b1")
    sh("ip netns exec blue ethtool -K b0 gro on")
    sh("ip -n blue link set b0 up")
    [device] = napictl("top", "--netns", "blue", "--json", "--count", 1, *FAST).json["devices"]
    assert (device["name"], device["packets_per_second"]) == ("b0", 0)


def test_it_says_why_there_is_nothing_to_see():
    assert "No device has a NAPI" in napictl("top", "--count", 1, *FAST).out
    add_veth()
    assert "v1 has no NAPIs, as GRO is off" in napictl("top", "v1", "--count", 1, *FAST).out


def test_an_unknown_interface_is_an_error(v0):
    assert "there is no interface 'v9'" in napictl("top", "v9", expect=1).err


@pytest.mark.parametrize(
    "bad",
    [("--interval", "0"), ("--interval", "soon"), ("--count", "0"), ("--count", "9" * 30)],
)
def test_a_bad_value_is_refused_with_a_hint(bad):
    out, err = napictl("top", *bad, expect=2)[1:]
    assert not out
    assert err.startswith(f"error: {bad[0]}: ")
    assert "hint: " in err


@pytest.mark.parametrize("end", ["q", "\x03", signal.SIGTERM])
def test_it_ends_with_0_and_gives_the_terminal_back(v0, end):
    line_editing = termios.ECHO | termios.ICANON
    with on_terminal("top", "--interval", "1h") as screen:
        screen.wait_for("^v0 +all")
        assert not screen.modes()[3] & line_editing
        if isinstance(end, str):
            screen.press(end)
        else:
            screen.process.send_signal(end)
        assert screen.wait_for_exit() == 0
        assert screen.modes()[3] & line_editing == line_editing
        assert screen.written().endswith(GIVEN_BACK)


@pytest.mark.parametrize("lookups_before", [0, 1])
def test_a_signal_amid_a_survey_is_not_taken_for_a_lost_device(v0, monkeypatch, lookups_before):
    real, lookups = DeviceSurvey.select, itertools.count()

    def select(survey, names):
        if next(lookups) == lookups_before:
            signal.raise_signal(signal.SIGTERM)
        return real(survey, names)

    monkeypatch.setattr(DeviceSurvey, "select", select)
    assert napictl("top", v0, "--count", 3, *FAST) == (0, "", "")


def test_ctrl_z_gives_the_terminal_back_and_takes_it_again(v0):
    with on_terminal("top", "--interval", "1h") as screen:
        screen.wait_for("^v0 +all")
        screen.press("\x1a")  # with no shell above it, the kernel lets it go on at once
        eventually(lambda: "napictl top" in screen.written().partition(GIVEN_BACK)[2])
        screen.press("q")
        assert screen.wait_for_exit() == 0


def test_it_redraws_at_once_when_resized(v0):
    with on_terminal("top", "--interval", "1h") as screen:
        assert "PKT/S HISTORY" not in "".join(screen.wait_for("IRQ/S HISTORY"))
        screen.resize(200, 50)
        assert max(map(len, screen.wait_for("PKT/S HISTORY"))) in (199, 200)
        screen.resize(20, 5)
        assert max(map(len, screen.wait_for("^v0 +all"))) == 20


def test_the_view_outlives_its_device(v0):
    with on_terminal("top", v0, *FAST) as screen:
        screen.wait_for("^v0 +all")
        sh("ip link del v0")
        screen.wait_for("v0 is gone")
        add_veth(queues=8)
        screen.wait_for("^v0 +rx0-7")


def test_a_count_leaves_the_last_report_on_the_screen(v0):
    with on_terminal("top", "--count", 2, *FAST) as screen:
        assert screen.wait_for_exit() == 0
        assert screen.written().partition(GIVEN_BACK)[2].count("rx0-3") == 1


@pytest.mark.parametrize(("term", "form"), [("dumb", ()), ("xterm", ("--json",))])
def test_a_dumb_terminal_and_json_get_no_escapes(v0, term, form):
    with on_terminal("top", "--count", 2, *FAST, *form, TERM=term) as screen:
        assert screen.wait_for_exit() == 0
        assert "\x1b" not in screen.written()
        assert screen.written().count("busy") >= 2


def test_no_color_and_an_ascii_terminal_are_respected(v0):
    with on_terminal("top", *FAST, NO_COLOR="1", PYTHONIOENCODING="ascii") as screen:
        screen.wait_for(r"^Packets/s +\S+  [ ._,~=+*#-]{3}")
        assert not re.search(r"\x1b\[[\d;]*m|\\", screen.written())


def test_a_name_is_neither_markup_nor_an_escape():
    add_veth(os.fsdecode(b"[red]\x1b[2J\xff"), "v1", queues=2)
    spelt = r"[red]\x1b[2J\udcff"
    assert spelt in napictl("top", "--count", 1, *FAST).out
    with on_terminal("top", *FAST) as screen:
        screen.wait_for(f"^{re.escape(spelt)} +all +base +[0-9]")
        assert "\x1b[2J" not in screen.written()
