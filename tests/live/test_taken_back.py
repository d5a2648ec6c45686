"""What was taken back stays so, and what could not be is said."""

import json
import os
import shutil
from pathlib import Path

import pytest

from napictl.host import netns
from napictl.state.journal import Journal
from tests.live.programs import puppet, puppets  # noqa: F401
from tests.live.test_daemon_commands import DEFER50, killed_midway, stays
from tests.live.test_rollback import fill_run
from tests.support import rawnetlink
from tests.support.daemons import add_canary, running_daemon, section, two_rounds
from tests.support.namespaces import add_veth, mount, sh
from tests.support.programs import OFF, PREFERRING, list_as_unit
from tests.support.rawnetlink import BASE, SUSPEND20, timings
from tests.support.running import ROOT, eventually, napictl

# ruff: noqa: F811

DEFER20 = (100, 20_000, 0)
BOTH = section("v0", "PRESET") + section("w0", "PRESET")


@pytest.fixture(autouse=True)
def w0(v0):
    add_veth("w0", "w1")


def both(preset):
    return BOTH.replace("PRESET", f'preset = "{preset}"')


def status():
    return napictl("status", "--json").json


def deadline_passes():
    """The real timer is watching, and sees the new time."""
    journal = Journal()
    with journal.lock():
        journal.save_deadline(journal.deadline()._replace(deadline_ns=1))
    eventually(lambda: not journal.deadline() and not journal.is_locked())


def test_an_apply_for_one_device_leaves_the_others_alone(write_profile):
    add_canary()
    write_profile(both("defer50"))
    with running_daemon() as daemon:
        write_profile(both("suspend20"))
        napictl("apply", "--device", "v0", "--revert-after", "600")
        stays("v0", [SUSPEND20] * 4)
        stays("w0", [DEFER50] * 4)
        deadline_passes()
        daemon.reload()
        for name in ("v0", "w0"):
            stays(name, [DEFER50] * 4)


def test_an_apply_in_another_namespace_leaves_this_one_alone(write_profile):
    add_canary()
    write_profile(both("defer50"))
    sh("ip netns add blue")
    with running_daemon():
        write_profile(both("suspend20"))
        napictl("apply", "--netns", "blue")
        stays("v0", [DEFER50] * 4)


def test_a_link_that_was_down_gets_the_earlier_profile(write_profile):
    add_canary()
    write_profile(both("defer50"))
    with running_daemon():
        sh("ip link set w0 down")
        write_profile(both("suspend20"))
        napictl("apply")
        napictl("undo")
        sh("ip link set w0 up")
        stays("w0", [DEFER50] * 4)


def test_a_reload_keeps_out_only_the_file_that_was_taken_back(write_profile):
    add_canary()
    with running_daemon() as daemon:
        napictl("set", "w0", "--defer-hard-irqs", "100")
        write_profile(section("v0"))
        napictl("apply")
        for _ in range(2):
            napictl("undo")
        write_profile(section("w0"), "60-other.toml")
        daemon.reload()
        stays("w0", [SUSPEND20] * 4)
        assert (timings("v0"), status()["held_profiles"]) == ([BASE] * 4, ["50-test.toml"])
        napictl("apply")
        stays("v0", [SUSPEND20] * 4)


def test_undoing_a_set_leaves_what_a_reload_adopted_since(write_profile):
    add_canary()
    with running_daemon() as daemon:
        napictl("set", "w0", "--preset", "defer50")
        write_profile(section("v0"))
        daemon.reload()
        stays("v0", [SUSPEND20] * 4)
        napictl("undo")
        stays("v0", [SUSPEND20] * 4)


@pytest.mark.parametrize("reset", [["v0"], []])
def test_undoing_a_reset_never_brings_back_unconfirmed_values(reset):
    napictl("set", "v0", "--preset", "defer50")
    napictl("set", "v0", "w0", "--preset", "suspend20", "--revert-after", "600")
    napictl("reset", *reset)
    if reset:
        deadline_passes()
    assert timings("v0") == timings("w0") == [BASE] * 4
    assert {(o["device"], o["value"]) for o in status()["overrides"]} >= {("v0", 0)}
    napictl("undo")
    assert (timings("v0"), timings("w0")) == ([DEFER50] * 4, [BASE] * 4)


def test_a_reset_that_cannot_reach_the_values_leaves_the_deadline():
    napictl("set", "v0", "--preset", "suspend20", "--revert-after", "600")
    sh("ethtool -K v0 gro off")
    napictl("reset")
    sh("ethtool -K v0 gro on")
    deadline_passes()
    assert timings("v0") == [BASE] * 4


@pytest.mark.parametrize(
    "fix", [["set v0 --preset suspend20"], ["reset v0"], ["undo", "undo"]], ids=lambda c: c[0]
)
def test_a_half_set_device_is_reported_until_it_is_fixed(fix):
    killed_midway("set", "v0", "--preset", "suspend20")
    napictl("set", "w0", "--preset", "defer20")
    assert "'napictl set v0 --preset suspend20' was interrupted" in napictl("show").err
    assert "transaction-unfinished" in napictl("doctor", "v0", expect=3).out
    for command in fix:
        napictl(*command.split())
    assert (napictl("show").err, len(set(timings("v0")))) == ("", 1)


def test_undo_takes_back_the_last_command_though_it_wrote_nothing():
    napictl("set", "v0", "--preset", "defer20")
    napictl("set", "w0", "--preset", "base")
    assert "set w0" in napictl("undo").err
    assert timings("v0") == [DEFER20] * 4
    assert {override["device"] for override in status()["overrides"]} == {"v0"}


def test_a_reset_holds_against_the_daemon_until_an_apply(write_profile):
    add_canary()
    napictl("set", "v0", "--preset", "defer50")
    napictl("reset")
    write_profile(section("v0"))
    with running_daemon():
        two_rounds()
        assert [values[:2] for values in timings("v0")] == [(0, 0)] * 4
        napictl("apply")
        stays("v0", [SUSPEND20] * 4)


@pytest.mark.parametrize(
    ("hide", "bring_back"), [("-K v0 gro off", "-K v0 gro on"), ("-L v0 rx 2", "-L v0 rx 4")]
)
def test_undo_keeps_the_record_of_napis_that_are_hidden(hide, bring_back):
    napictl("set", "v0", "--preset", "suspend20")
    sh(f"ethtool {hide}")
    assert "irq-suspend-timeout" in napictl("undo", expect=4).err
    sh(f"ethtool {bring_back}")
    napictl("undo")
    assert timings("v0") == [BASE] * 4


@pytest.mark.exclusive
def test_undo_names_the_child_that_has_inherited_the_values(puppet):
    fd = puppet("epoll()")
    napictl("app", "set", "--pid", puppet.pid, "--preset", "suspend20")
    child = puppet("fork()")
    puppet.leave_to_child()
    [warning] = [line for line in napictl("undo").err.splitlines() if "warning" in line]
    assert f"as PID {child} seems to" in warning
    napictl(*warning.split("'")[1].split()[1:])
    assert puppet(f"get({fd})") == OFF


def test_a_revert_on_a_full_run_stays_reverted():
    mount("tmpfs", "/run", "size=1M")
    add_canary()
    for number in range(24):
        add_veth(f"d{number}", f"e{number}", queues=1)
    napictl("set", *(f"d{number}" for number in range(24)), "--preset", "defer20")
    with running_daemon():
        napictl("set", "v0", "--preset", "suspend20", "--revert-after", "2")
        fill_run()
        eventually(lambda: not status()["pending_revert"])
        stays("v0", [BASE] * 4)
        assert len(status()["transactions"]) == 1
        os.unlink("/run/filler")
        napictl("set", "w0", "--preset", "defer50")
        stays("v0", [BASE] * 4)


def test_a_revert_on_a_read_only_run_stays_reverted():
    add_canary()
    with running_daemon():
        napictl("set", "v0", "--preset", "suspend20", "--revert-after", "2")
        eventually(lambda: not os.system("mount -o remount,ro /run"))
        eventually(lambda: timings("v0") == [BASE] * 4)
        stays("v0", [BASE] * 4)
        assert "Read-only" in napictl("set", "w0", "--preset", "defer50", expect=1).err
        sh("mount -o remount,rw /run")
        eventually(lambda: not status()["transactions"])


def test_undo_brings_back_a_truncated_state():
    napictl("set", "w0", "--preset", "defer50")
    napictl("set", "v0", "--preset", "suspend20")
    os.truncate("/run/napictl/intent.json", 20)
    assert "is damaged" in napictl("undo").err
    assert timings("v0") == [BASE] * 4
    assert {override["device"] for override in status()["overrides"]} == {"w0"}


@pytest.mark.parametrize(
    "name", ["intent.json", "pending.json", "originals.json", "transactions/1.json"]
)
def test_every_damaged_file_has_a_way_out_by_command(name):
    napictl("set", "v0", "--preset", "suspend20", "--revert-after", "600")
    os.truncate(f"/run/napictl/{name}", 20)
    assert "undo --discard" in napictl("reset", expect=1).err
    assert name in napictl("undo", "--discard").err
    assert timings("v0") == [SUSPEND20] * 4
    napictl("reset")


def test_export_gives_the_devices_without_a_readable_state():
    napictl("set", "v0", "--preset", "suspend20")
    whole = napictl("export", "v0").out
    os.truncate("/run/napictl/intent.json", 20)
    result = napictl("export", "v0")
    assert (result.out, "left out: the units" in result.err) == (whole, True)


def test_export_has_the_programs_half(puppets, write_profile):
    first, second = puppets(), puppets()
    first("epoll()")
    list_as_unit("system.slice/demo.service", first.pid)
    napictl("set", "v0", "--preset", "suspend20")
    napictl("app", "set", "--unit", "demo", "--preset", "suspend20")
    write_profile(napictl("export", "v0").out)
    assert "no profile covers" not in napictl("apply", "--clear-overrides").err
    fd = second("epoll()")
    assert second(f"get({fd})") == OFF
    list_as_unit("system.slice/demo.service", second.pid)
    with running_daemon():
        assert second(f"get({fd})") == PREFERRING


def test_what_no_profile_can_keep_or_does_keep_is_said(puppet, write_profile):
    puppet("epoll()")
    napictl("set", "v0", "w0", "--preset", "defer20")
    napictl("app", "set", "--pid", puppet.pid, "--preset", "suspend20")
    exported = napictl("export", "v0")
    assert f"(PID {puppet.pid}) was set by its PID" in exported.err
    write_profile(exported.out)
    warnings = napictl("apply", "--clear-overrides", "--json").json["warnings"]
    assert [warning.split()[0] for warning in warnings if "no profile covers" in warning] == [
        "w0:",
        Path(f"/proc/{puppet.pid}/comm").read_text().strip(),
    ]


@pytest.mark.parametrize("ending", ["confirm", "deadline", "undo"])
def test_a_second_write_joins_a_pending_revert(ending):
    napictl("set", "v0", "--preset", "defer50", "--revert-after", "600")
    second = napictl("set", "v0", "w0", "--preset", "defer20", "--revert-after", "900", "--json")
    assert second.json["pending_revert"]["remaining_ns"] <= 600e9
    if ending == "deadline":
        deadline_passes()
    else:
        assert ("1 and all since." in napictl(ending).out) == (ending == "confirm")
    v0, w0 = {"confirm": (DEFER20, DEFER20), "deadline": (BASE, BASE), "undo": (DEFER50, BASE)}[
        ending
    ]
    assert (timings("v0"), timings("w0")) == ([v0] * 4, [w0] * 4)
    assert bool(status()["pending_revert"]) == (ending == "undo")


def test_a_write_that_joins_may_bring_the_deadline_forward():
    napictl("set", "v0", "--preset", "defer50", "--revert-after", "600")
    napictl("set", "w0", "--preset", "defer20", "--revert-after", "1")
    eventually(lambda: not status()["transactions"])
    assert timings("v0") == timings("w0") == [BASE] * 4


@pytest.fixture
def version_1_journal():
    """The stored one, for a v0 as it left it: defer-hard-irqs 0, then 7, then 9 unconfirmed."""
    sh("ip link del v0")
    add_veth(queues=2)
    shutil.copytree(ROOT / "tests/stored/v1/journal", "/run/napictl")
    key = f"{netns.identity()}:{json.loads(sh('ip -j link show v0'))[0]['ifindex']}"
    for path in Path("/run/napictl").rglob("*.json"):
        text = path.read_text().replace("4026532186.1478:3", key)
        path.write_text(text.replace("4026532186.1478", netns.identity()))
    for napi in rawnetlink.napis("v0"):
        rawnetlink.napi_set(napi["id"], defer_hard_irqs=9)
    journal = Journal()
    journal.save_deadline(journal.deadline()._replace(deadline_ns=2**62))
    return journal


@pytest.mark.parametrize(
    ("commands", "defer"),
    [
        (["undo"], 7),
        (["expire --now"], 7),
        (["expire --now", "undo"], 0),
        (["confirm", "set w0 --preset defer20", "undo", "undo"], 7),
        (["set v0 --defer-hard-irqs 11 --revert-after 600", "expire --now"], 7),
        (["reset"], 0),
        (["reset", "undo"], 7),
    ],
)
def test_a_version_1_journal_undoes_reverts_and_resets(version_1_journal, commands, defer):
    assert {override["kind"] for override in status()["overrides"]} == {"hold", "override"}
    for command in commands:
        napictl(*command.split())
    assert (timings("v0"), status()["pending_revert"]) == ([(defer, 0, 0)] * 2, None)


def test_a_version_1_hold_outranks_the_profile_until_an_apply(version_1_journal, write_profile):
    add_canary()
    write_profile(section("v0"))
    napictl("undo")
    with running_daemon():
        stays("v0", [(7, 0, 0)] * 2)
        napictl("apply", "--clear-overrides")
        stays("v0", [SUSPEND20] * 2)
