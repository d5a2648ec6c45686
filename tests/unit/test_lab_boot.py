"""Which faults the lab puts down to emulation."""

import pytest

from tests.lab import boot, events
from tests.lab.stalls import BOOTED, REBOOT, BootWatch
from tests.lab.verdict import Verdict, judge
from tests.support.running import ROOT

ENDED = "unfinished: the guest ended before its work did"
STALL = "rcu: INFO: rcu_sched detected stalls on CPUs/tasks:"


@pytest.mark.parametrize(
    ("passed", "failures", "crashed", "boots"),
    [
        (0, [ENDED], False, 3),
        (0, ["no result: test_first", ENDED], False, 1),
        (3, [ENDED], False, 1),
        (3, [ENDED], True, 3),
        (0, [], False, 1),
        (3, ["kernel warning: int3: 0000"], False, 1),
    ],
)
def test_only_a_spoilt_boot_is_tried_again(monkeypatch, passed, failures, crashed, boots):
    outcomes = [(Verdict(passed, failures), crashed)] * 4
    monkeypatch.setattr(boot, "_boot", lambda *_: outcomes.pop())
    assert boot.boot("guest", {}).failures == failures
    assert 4 - len(outcomes) == boots


@pytest.mark.parametrize(
    ("second", "after_the_reset", "warning"),
    [(22, "fine", None), (22, "WARNING: odd", "WARNING: odd"), (28, "fine", STALL)],
)
def test_only_a_stall_of_the_boot_itself_is_excused(tmp_path, second, after_the_reset, warning):
    (tmp_path / events.FILE).touch()
    (tmp_path / "console.log").write_text(
        f"[   {second}.494489] {STALL}\n[   {second}.535660] Call Trace:\n"
        f"[    0.036000] {after_the_reset}\n"
    )
    told = [failure.partition("] ")[2] for failure in judge(tmp_path, False).failures[1:]]
    assert told == [warning] * bool(warning)


@pytest.mark.parametrize(
    ("console", "resets"),
    [
        ({3: f"{BOOTED}\n"}, []),
        ({3: BOOTED[:5], 4: f"{BOOTED[5:]}\n"}, []),
        ({}, [46, 137]),
        ({100: f"{BOOTED}\n"}, [46]),
        ({3: f"{BOOTED}\n", 60: f"[ 57.1] {REBOOT}\n", 110: f"{BOOTED}\n"}, [106]),
        ({3: f"{BOOTED}\n", 60: f"[ 57.1] {REBOOT}\n{BOOTED}\n"}, []),
        ({24: f"[   22.659773] {STALL}\n", 60: f"{BOOTED}\n"}, [24]),
    ],
)
def test_only_a_boot_that_stalls_is_reset(console, resets):
    watch = BootWatch(0)
    assert [now for now in range(300) if watch.needs_reset(console.get(now, ""), now)] == resets


def test_init_says_what_the_watch_waits_for():
    assert BOOTED in (ROOT / "tests/lab/init").read_text()
