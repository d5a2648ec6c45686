"""Corners of the stack of transactions, on a host in memory."""

import errno
from pathlib import Path

import pytest

from napictl.state import journal
from tests.support.daemons import section
from tests.support.faults import Killed, before_each_write, fail, kill
from tests.support.memory import Clock
from tests.support.rounds import Rounds
from tests.support.running import napictl

SET = ("set", "eth0", "--preset", "defer20")
TRIAL = ("--revert-after", "600")


def killed(*arguments):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        before_each_write(patch, lambda n: n == 1 and kill())
        napictl(*arguments)


def drifting():
    return {change["device"] for change in napictl("diff", "--json", expect=None).json["changes"]}


def test_a_file_that_was_taken_back_hides_no_other_drift(write_profile):
    write_profile(section("eth0"))
    napictl("apply")
    napictl("undo")
    assert drifting() == set()
    write_profile(section("eth*"))
    assert drifting() == {"eth1"}


def test_an_edited_file_is_adopted_but_for_the_values_that_were_taken_back(host, write_profile):
    write_profile(section("eth0"))
    napictl("apply")
    napictl("undo")
    write_profile(section("eth*"))
    Rounds(host).run()
    assert [host.values()[name][0][0][0] for name in ("eth0", "eth1")] == [0, 100]


def test_a_removal_that_was_taken_back_is_not_adopted(host, write_profile, tmp_path):
    write_profile(section("eth1"))
    napictl("apply")
    (tmp_path / "napictl.d/50-test.toml").unlink()
    napictl("apply")
    napictl("undo")
    host.restart(host.nics["eth1"])
    Rounds(host).run()
    assert host.values()["eth1"][0][0][0] == 100


def test_a_reset_leaves_an_unconfirmed_override_of_another_device(host):
    napictl(*SET)
    napictl("set", "eth1", "--preset", "base", *TRIAL)
    napictl("reset", "eth0")
    napictl("confirm")


def test_a_commit_that_cannot_be_noted_is_rolled_back(host, monkeypatch):
    before, replace = host.values(), Path.replace

    def rename(path, to):
        return fail(errno.EROFS) if path.suffix == ".open" else replace(path, to)

    monkeypatch.setattr(Path, "replace", rename)
    assert "rolled back" in napictl(*SET, expect=1).err
    assert host.values() == before


@pytest.mark.parametrize("fixed", [False, True])
def test_only_a_kill_that_is_not_fixed_outlasts_the_history(host, monkeypatch, fixed):
    monkeypatch.setattr(journal, "HISTORY", 2)
    killed(*SET)
    if fixed:
        napictl(*SET)
    for count in range(1, 5):
        napictl("set", "eth1", "--defer-hard-irqs", count)
    assert ("was interrupted" in napictl("show").err) != fixed


def test_a_killed_trial_can_be_confirmed_once_it_is_run_again(host):
    killed(*SET, *TRIAL)
    assert "did not finish" in napictl("confirm", expect=1).err
    napictl(*SET, *TRIAL)
    napictl("confirm")


def test_a_nic_that_is_reset_gets_back_what_is_wanted_of_it(write_profile):
    write_profile(section("eth1", "gro-flush-timeout = 7000"))
    napictl("apply")
    napictl("set", "eth1", "--defer-hard-irqs", "5")
    napictl("set", "eth1", "--channels", "3")
    assert drifting() == set()


@pytest.mark.parametrize(("first", "second", "left"), [(60, 600, 50), (600, 20, 20)])
def test_a_command_that_joins_can_hasten_the_revert_but_never_put_it_off(
    host, monkeypatch, first, second, left
):
    clock = Clock(monkeypatch)
    napictl(*SET, "--revert-after", first)
    clock.advance(10)
    report = napictl("set", "eth1", "--preset", "defer20", "--revert-after", second, "--json").json
    assert report["pending_revert"] == {"transaction": 1, "remaining_ns": left * 10**9}
