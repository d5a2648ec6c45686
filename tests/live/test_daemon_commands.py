"""The daemon never works against a command, finished or not."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from napictl.state.journal import Journal
from tests.support.daemons import (
    add_canary,
    overwrite,
    problem,
    running_daemon,
    section,
    state,
    two_rounds,
)
from tests.support.namespaces import add_veth, flap, sh
from tests.support.rawnetlink import BASE, SUSPEND20, timings
from tests.support.running import ROOT, eventually, napictl

DEFER50 = (100, 50_000, 0)

KILLED_MIDWAY = """
import os, sys, pytest
from tests.support.faults import before_each_write
from napictl.cli import main
before_each_write(pytest.MonkeyPatch(), lambda n: n == 2 and os.kill(os.getpid(), 9))
main(sys.argv[1:])
"""


def killed_midway(*arguments):
    done = subprocess.run([sys.executable, "-c", KILLED_MIDWAY, *arguments], cwd=ROOT)
    assert done.returncode == -signal.SIGKILL


def stays(name, wanted):
    """In force now, after further rounds, and again after the NAPIs are replaced."""
    two_rounds()
    assert timings(name) == wanted
    flap(name)
    two_rounds()
    assert timings(name) == wanted


def make_overdue():
    """As if the timer had been lost: it ends when it finds another token."""
    journal = Journal()
    with journal.lock():
        journal.save_deadline(journal.deadline()._replace(token="lost", deadline_ns=1))


@pytest.fixture
def daemon(v0, write_profile):
    add_canary()
    write_profile(section(v0))
    with running_daemon() as running:
        yield running


def test_an_override_is_kept_until_it_is_undone(v0, daemon):
    napictl("set", v0, "--gro-flush-timeout", "50us")
    stays(v0, [(100, 50_000, 20_000_000)] * 4)
    napictl("undo")
    stays(v0, [SUSPEND20] * 4)


def test_an_override_needs_no_profile(daemon):
    add_veth("w0", "w1")
    napictl("set", "w0", "--preset", "defer50")
    stays("w0", [DEFER50] * 4)
    sh("ip link del w0")
    eventually(lambda: not napictl("status", "--json").json["overrides"])


def test_a_reset_returns_to_the_values_from_before_the_daemon(v0, daemon):
    napictl("reset", v0)
    stays(v0, [BASE] * 4)
    napictl("apply", "--clear-overrides")
    stays(v0, [SUSPEND20] * 4)


def test_an_apply_is_followed_and_its_undoing_is_too(v0, daemon, write_profile):
    write_profile(section(v0, 'preset = "defer50"'))
    napictl("apply")
    two_rounds()
    assert [entry for entry in daemon.entries("repair") if entry["target"] == v0][1:] == []
    stays(v0, [DEFER50] * 4)
    napictl("undo")
    daemon.reload()
    stays(v0, [SUSPEND20] * 4)


def test_what_a_deadline_reverted_stays_reverted(v0, daemon, write_profile):
    write_profile(section(v0, 'preset = "defer50"'))
    assert napictl("apply", "--revert-after", "1", "--json").json["changes"]
    eventually(lambda: not Journal().numbers())
    stays(v0, [SUSPEND20] * 4)
    daemon.stop()
    with running_daemon():
        stays(v0, [SUSPEND20] * 4)


def test_it_stands_in_for_a_lost_timer(v0, daemon):
    napictl("set", v0, "--preset", "defer50", "--revert-after", "600")
    make_overdue()
    [entry] = eventually(lambda: daemon.entries("revert"))
    assert "--preset defer50" in entry["message"]
    stays(v0, [SUSPEND20] * 4)


def test_it_leaves_a_revert_in_another_namespace_alone(daemon):
    sh("ip netns add blue")
    sh("ip -n blue link add v0 type veth peer name v1")
    sh("ip netns exec blue ethtool -K v0 gro on")
    sh("ip -n blue link set v0 up")
    napictl("set", "v0", "--netns", "blue", "--preset", "defer50", "--revert-after", "600")
    make_overdue()
    problem("another network namespace")
    assert napictl("undo", "--json").json["changes"]


def test_a_held_channel_count_wins_over_the_profile(v0, daemon, write_profile):
    write_profile(section(v0, 'preset = "suspend20"\nchannels = 2'))
    napictl("apply")
    napictl("undo")
    daemon.stop()
    os.unlink("/run/napictl/daemon-links.json")  # so that v0 appears
    with running_daemon():
        stays(v0, [SUSPEND20] * 4)
        assert state().problems == ()


def test_it_does_not_finish_an_apply_that_was_killed(v0, daemon, write_profile):
    daemon.stop()
    write_profile(section(v0, 'preset = "defer50"'))
    killed_midway("apply")
    with running_daemon():
        problem("'napictl apply' was interrupted")
        two_rounds()
        assert timings(v0) == [SUSPEND20] * 4
        napictl("undo")
        stays(v0, [SUSPEND20] * 4)
        assert state().problems == ()


def test_a_killed_set_gives_way_to_the_profile(v0, daemon):
    killed_midway("set", v0, "--preset", "defer50")
    stays(v0, [SUSPEND20] * 4)


def test_it_does_not_bring_back_what_a_killed_undo_restored(v0, daemon):
    napictl("set", v0, "--preset", "defer50")
    killed_midway("undo")
    stays(v0, [SUSPEND20] * 4)
    napictl("undo")
    stays(v0, [SUSPEND20] * 4)


def test_a_damaged_journal_stops_the_repairs_until_it_is_mended(v0, daemon):
    intent = Path("/run/napictl/intent.json")
    with Journal().lock():
        intent.write_text("{")
        overwrite(v0)
    problem("intent.json is damaged")
    assert timings(v0) != [SUSPEND20] * 4  # an override might have said otherwise
    napictl("undo", "--discard")
    daemon.reload()
    stays(v0, [SUSPEND20] * 4)


def test_repairs_go_on_when_run_is_full(v0, daemon):
    sh("mount -o remount,size=1M /run")
    with pytest.raises(OSError, match="No space"):
        Path("/run/filler").write_bytes(bytes(2 << 20))
    stays(v0, [SUSPEND20] * 4)
