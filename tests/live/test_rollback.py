import json
import os
import signal

import pytest

from napictl.state.journal import Journal
from tests.support import rawnetlink
from tests.support.faults import before_each_write, count_writes, fail
from tests.support.namespaces import add_veth, flap, mount, sh
from tests.support.rawnetlink import BASE, SUSPEND20, timings
from tests.support.running import napictl, spawn

SET = ("set", "v0", "--preset", "suspend20")


def journal_is_empty():
    status = napictl("status", "--json").json
    return (status["transactions"], status["overrides"], status["pending_revert"]) == ([], [], None)


@pytest.mark.parametrize("failing", range(4))
def test_a_failed_write_restores_the_earlier_ones(v0, monkeypatch, failing):
    rawnetlink.napi_set(rawnetlink.napis(v0)[0]["id"], gro_flush_timeout=777)
    before, midway = timings(v0), []

    def act(n):
        if n == failing:
            midway.extend(timings(v0))
            fail()

    before_each_write(monkeypatch, act)
    result = napictl(*SET, "--json", expect=1)
    assert midway == [SUSPEND20] * failing + before[failing:]
    assert timings(v0) == before
    assert result.json["changes"] == [] and "injected fault" in result.err
    assert journal_is_empty()


@pytest.mark.parametrize("failing", range(6))
def test_a_failure_at_each_write_of_an_apply_with_channels(v0, write_profile, monkeypatch, failing):
    add_veth("w0", "w1", queues=3)
    for number, napi in enumerate(rawnetlink.napis()):
        rawnetlink.napi_set(napi["id"], defer_hard_irqs=number + 1)
    before = timings("v0"), timings("w0")
    write_profile('[[device]]\nmatch = {name = "?0"}\nchannels = 2\npreset = "suspend20"')
    log = before_each_write(monkeypatch, lambda n: n == failing and fail())
    napictl("apply", expect=1)
    assert len(log) > failing
    assert (timings("v0"), timings("w0")) == before
    assert journal_is_empty()


def test_the_rollback_runs_in_reverse(v0, monkeypatch):
    log = before_each_write(monkeypatch, lambda n: n == 3 and fail())
    napictl(*SET, expect=1)
    order = [address.napi for address, _ in log]
    assert order[4:] == order[2::-1]


def test_a_write_that_does_not_stick_is_caught(v0, monkeypatch):
    first = rawnetlink.napis(v0)[0]["id"]
    before_each_write(
        monkeypatch, lambda n: n == 3 and rawnetlink.napi_set(first, defer_hard_irqs=1)
    )
    assert "reads back as 1" in napictl(*SET, expect=1).err
    assert timings(v0) == [BASE] * 4


def test_an_incomplete_rollback_lists_what_is_left_and_undo_ends_it(v0, monkeypatch):
    with monkeypatch.context() as patch:
        before_each_write(patch, lambda n: n >= 2 and fail())
        result = napictl("set", v0, "--defer-hard-irqs", "5", "--json", expect=4)
    ids = [napi["id"] for napi in rawnetlink.napis(v0)]
    left = sorted((c["napi"], c["old"], c["new"]) for c in result.json["changes"])
    assert left == [(ids[0], 0, 5), (ids[1], 0, 5)]
    assert f"NAPI {ids[0]}-{ids[1]}" in result.err
    napictl("undo")
    assert timings(v0) == [BASE] * 4


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_signals_roll_back_and_do_not_stop_the_rollback(v0, monkeypatch, number):
    seen = []

    def act(n):
        seen.append(timings(v0))
        if n >= 1:
            os.kill(os.getpid(), number)

    before_each_write(monkeypatch, act)
    assert number.name in napictl(*SET, expect=1).err
    assert [SUSPEND20, SUSPEND20, BASE, BASE] in seen
    assert timings(v0) == [BASE] * 4


def test_a_device_that_vanishes_midway(v0, monkeypatch):
    add_veth("w0", "w1")
    before_each_write(monkeypatch, lambda n: n == 6 and sh("ip link del w0"))
    napictl("set", v0, "w0", "--preset", "suspend20", expect=1)
    assert timings(v0) == [BASE] * 4
    assert journal_is_empty()


def test_a_link_that_restarts_midway(v0, monkeypatch):
    before_each_write(monkeypatch, lambda n: n == 2 and flap(v0))
    napictl(*SET, expect=1)
    assert timings(v0) == [BASE] * 4


def test_a_rename_midway_does_no_harm(v0, monkeypatch):
    before_each_write(monkeypatch, lambda n: n == 2 and sh("ip link set v0 name lan0"))
    napictl(*SET)
    assert timings("lan0") == [SUSPEND20] * 4
    napictl("undo")
    assert timings("lan0") == [BASE] * 4


def test_after_sigkill_the_next_run_says_so_and_undo_restores(v0):
    if (child := os.fork()) == 0:
        before_each_write(pytest.MonkeyPatch(), lambda n: n == 2 and os.kill(os.getpid(), 9))
        try:
            napictl(*SET)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert timings(v0) == [SUSPEND20, SUSPEND20, BASE, BASE]
    assert "was interrupted" in napictl("show").err
    napictl("undo")
    assert timings(v0) == [BASE] * 4
    assert napictl("show").err == ""


def test_two_writers_do_not_interleave():
    add_veth(queues=256)
    writers = [spawn("set", "v0", "--defer-hard-irqs", n, "--json") for n in (1, 2, 3)]
    outputs = [writer.communicate()[0] for writer in writers]
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    for output in outputs:
        assert len({change["old"] for change in json.loads(output)["changes"]}) == 1
    for _ in writers:
        assert len(set(timings("v0"))) == 1
        napictl("undo")
    assert timings("v0") == [BASE] * 256


def fill_run():
    with open("/run/filler", "wb", buffering=0) as filler, pytest.raises(OSError, match="space"):
        while True:
            filler.write(bytes(4096))


def test_a_full_run_refuses_before_any_write(v0, monkeypatch):
    mount("tmpfs", "/run", "size=64k")
    fill_run()
    log = count_writes(monkeypatch)
    assert "make room in /run" in napictl(*SET, expect=1).err
    assert log == []


def test_undo_works_on_a_full_run(v0):
    mount("tmpfs", "/run", "size=64k")
    napictl(*SET)
    fill_run()
    napictl("undo")
    assert timings(v0) == [BASE] * 4
    assert journal_is_empty()


def test_a_signal_after_the_commit_does_not_claim_a_rollback(v0, monkeypatch):
    monkeypatch.setattr(
        "napictl.render.plans.outranking_notes",
        lambda _: os.kill(os.getpid(), signal.SIGTERM) or [],
    )
    assert len(napictl(*SET, "--json").json["changes"]) == 12
    assert timings(v0) == [SUSPEND20] * 4


def test_waiting_for_the_lock_can_be_interrupted(v0, monkeypatch):
    with Journal().lock():
        monkeypatch.setattr("time.sleep", lambda _: os.kill(os.getpid(), signal.SIGINT))
        assert "SIGINT" in napictl(*SET, expect=1).err
    assert timings(v0) == [BASE] * 4
