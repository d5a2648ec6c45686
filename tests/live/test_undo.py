import os
import signal
import subprocess

from tests.support import rawnetlink
from tests.support.faults import before_each_write, count_writes
from tests.support.namespaces import add_veth, flap, sh
from tests.support.rawnetlink import BASE, SUSPEND20, timings
from tests.support.running import COMMAND, eventually, napictl

SET = ("set", "v0", "--preset", "suspend20")


def status():
    return napictl("status", "--json").json


def test_undo_goes_back_step_by_step(v0):
    napictl("set", v0, "--preset", "defer50")
    napictl(*SET)
    napictl(*SET)  # writes nothing, so it is no transaction
    assert [t["command"] for t in status()["transactions"]] == [
        "napictl set v0 --preset suspend20",
        "napictl set v0 --preset defer50",
    ]
    assert len(napictl("undo", "--dry-run", "--json").json["changes"]) == 8
    assert timings(v0) == [SUSPEND20] * 4
    napictl("undo")
    assert timings(v0) == [(100, 50_000, 0)] * 4
    assert {o["value"] for o in status()["overrides"]} == {100, 50_000, 0}
    napictl("undo")
    assert timings(v0) == [BASE] * 4
    assert status()["overrides"] == []
    assert "nothing to undo" in napictl("undo", expect=1).err


def test_undo_takes_from_new_napis_only_what_we_put_there(v0):
    napictl(*SET)
    flap(v0)
    for napi in rawnetlink.napis(v0):
        rawnetlink.napi_set(napi["id"], defer_hard_irqs=7, irq_suspend_timeout=20_000_000)
    napictl("undo")
    assert timings(v0) == [(7, 0, 0)] * 4


def test_undo_leaves_a_new_device_of_the_same_name_alone(v0, monkeypatch):
    napictl(*SET)
    sh("ip link del v0")
    add_veth()
    for napi in rawnetlink.napis(v0):
        rawnetlink.napi_set(napi["id"], defer_hard_irqs=100)
    log = count_writes(monkeypatch)
    assert "v0 is gone" in napictl("undo").err
    assert log == []


def test_undo_on_a_down_link_says_what_is_left_and_can_be_repeated(v0):
    napictl(*SET)
    sh("ip link set v0 down")
    assert "v0 is down" in napictl("undo", expect=4).err
    sh("ip link set v0 up")
    napictl("undo")
    assert timings(v0) == [BASE] * 4


def test_discard_drops_a_transaction_unrestored(v0):
    napictl(*SET)
    napictl("undo", "--discard")
    assert timings(v0) == [SUSPEND20] * 4
    assert (status()["transactions"], status()["overrides"]) == ([], [])


def test_undo_after_its_namespace_is_gone(v0):
    sh("ip netns add other")
    sh("ip -n other link add v0 type veth peer name v1")
    sh("ip netns exec other ethtool -K v0 gro on")
    sh("ip -n other link set v0 up")
    napictl(*SET)
    napictl(*SET, "--netns", "other")
    sh("ip netns del other")
    assert "is gone" in napictl("undo").err
    assert timings(v0) == [SUSPEND20] * 4


def test_reset_returns_to_the_first_values_and_can_be_undone(v0):
    add_veth("w0", "w1", queues=1)
    rawnetlink.napi_set(rawnetlink.napis(v0)[1]["id"], gro_flush_timeout=777)
    before = timings(v0)
    napictl("set", v0, "w0", "--preset", "defer50")
    napictl("set", v0, "w0", "--preset", "suspend20")
    flap(v0)
    napictl("reset", v0)
    assert (timings(v0), timings("w0")) == (before, [SUSPEND20])
    napictl("reset")
    assert timings("w0") == [BASE]
    napictl("undo")
    assert timings("w0") == [SUSPEND20]


def test_the_deadline_is_armed_before_the_first_write(v0, monkeypatch):
    seen = []
    before_each_write(
        monkeypatch, lambda n: seen.append(os.path.exists("/run/napictl/pending.json"))
    )
    napictl(*SET, "--revert-after", "10min")
    assert seen == [True] * 4
    napictl("confirm")
    assert status()["pending_revert"] is None
    assert timings(v0) == [SUSPEND20] * 4


def test_a_command_that_changes_nothing_arms_nothing(v0):
    napictl(*SET)
    assert "nothing to confirm" in napictl(*SET, "--revert-after", "600").err
    assert status()["pending_revert"] is None


def test_a_pending_revert_refuses_other_writes_but_not_undo(v0):
    napictl(*SET, "--revert-after", "600")
    assert status()["pending_revert"]["transaction"] == 1
    for other in (["set", v0, "--preset", "base"], ["apply"]):
        assert "napictl confirm" in napictl(*other, expect=1).err
    napictl("undo")
    napictl("set", v0, "--preset", "defer20")
    assert status()["pending_revert"] is None


def test_reset_settles_a_deadline_only_if_it_covers_the_transaction(v0):
    add_veth("w0", "w1")
    napictl("set", v0, "w0", "--preset", "suspend20", "--revert-after", "600")
    napictl("reset", v0)
    assert status()["pending_revert"] is not None
    napictl("reset")
    assert status()["pending_revert"] is None


def test_killing_the_shell_still_reverts_and_a_late_confirm_fails(v0):
    script = '"$@" --json && exec sleep 600'
    command = ["sh", "-c", script, "sh", *COMMAND, *SET, "--revert-after", "2s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as shell:
        report = shell.stdout.readline()
        os.killpg(shell.pid, signal.SIGKILL)
    assert report.count(b'"setting"') == 12
    eventually(lambda: not status()["transactions"])
    assert timings(v0) == [BASE] * 4
    assert status()["overrides"] == []
    napictl("confirm", expect=1)


def test_a_lost_timer_is_made_up_for_by_the_next_writer(v0, monkeypatch):
    monkeypatch.setattr("napictl.host.timer.arm", lambda token, deadline: None)
    napictl(*SET, "--revert-after", "0.1")
    eventually(lambda: status()["pending_revert"]["remaining_ns"] == 0)
    assert timings(v0) == [SUSPEND20] * 4
    napictl("confirm", expect=1)
    assert timings(v0) == [BASE] * 4
