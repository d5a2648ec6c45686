"""Which verdicts earn a guest its second boot."""

import pytest

from tests.lab import boot
from tests.lab.verdict import Verdict

ENDED = "unfinished: the guest ended before its work did"
STALLED = "kernel warning: rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:"


@pytest.mark.parametrize(
    ("passed", "failures", "boots"),
    [
        (0, [ENDED, STALLED], 2),
        (0, ["no result: test_first", ENDED, STALLED], 1),
        (3, [ENDED, STALLED], 1),
        (0, [ENDED], 2),
        (0, [], 1),
        (3, ["kernel warning: int3: 0000"], 1),
    ],
)
def test_only_a_spoilt_boot_is_tried_again(monkeypatch, passed, failures, boots):
    verdicts = [Verdict(passed, failures)] * 3
    monkeypatch.setattr(boot, "_boot", lambda *_: verdicts.pop())
    assert boot.boot("guest", {}).failures == failures
    assert 3 - len(verdicts) == boots
