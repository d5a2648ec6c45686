"""When a queue counts as starved, from its polls look by look."""

from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

import pytest

from napictl.core.polls import Polls, Task
from napictl.core.units import MS
from napictl.discover.survey import Survey
from napictl.server import starvation
from napictl.server.starvation import LOOK_NS, StarvationWatch
from napictl.server.threads import Usage
from tests.support.running import napictl

SERVER = Task(7, 8)


def late(waits, each_ns=20 * MS, **others):
    fields = {"late_waits": waits, "late_ns": waits * each_ns, "longest_ns": each_ns}
    return Polls(**{"packets": waits, "suspender": SERVER, **fields, **others})


IDLE = Polls()
OTHER_TRAFFIC = Polls(packets=500, empty_polls=9000)
HEALTHY = Polls(packets=9000, busy_packets=8800, busy_polls=400)
LIGHT = late(1, timer_restarts=1)
SATURATED = late(7, packets=2000, busy_polls=900)
PAUSED = late(1, 900 * MS, packets=300, busy_polls=5)
PREEMPTED = late(1, packets=9000, busy_polls=400)
HELD = Polls(ongoing_ns=900 * MS, is_held=True, suspender=SERVER, timer_restarts=1000)


@pytest.fixture
def watching(host):
    @contextmanager
    def watch(timeout="20ms", flush="20us"):
        values = ("--irq-suspend-timeout", timeout, "--gro-flush-timeout", flush)
        napictl("set", "eth0", "--defer-hard-irqs", 100, *values)
        [device] = Survey(host).select(["eth0"]).devices
        watch = StarvationWatch(host, [device], 0)
        times = count(LOOK_NS, LOOK_NS)

        def looks(*several):
            """Returns after how many of them the first queue was starved; None if never."""
            for number, polls in enumerate(several, 1):
                watch.add({device.napis[0].id: polls}, next(times))
                if watch.starvations():
                    return number
            return None

        yield SimpleNamespace(looks=looks, watch=watch)

    return watch


@pytest.mark.parametrize(
    ("looks", "verdict"),
    [
        ([SATURATED] * 9, 4),
        ([LIGHT] * 9, 4),
        ([HELD] * 9, 4),
        ([*[HEALTHY] * 50, *[SATURATED] * 9], 54),
        ([LIGHT, HEALTHY] * 9, 7),
        # However light the load, and whatever else comes on the queue.
        ([*[IDLE] * 49, LIGHT] * 9, 200),
        ([OTHER_TRAFFIC, OTHER_TRAFFIC, late(1, packets=500, timer_restarts=1)] * 9, 12),
        # One pause, pauses now and then, and a preemption in every look among many polls.
        ([HEALTHY, PAUSED, *[IDLE] * 99, HEALTHY], None),
        ([PAUSED, HEALTHY, HEALTHY] * 99, None),
        ([PREEMPTED] * 99, None),
        # Slow requests: it suspends the queue for each, and now and then a packet waits that out.
        ([late(1, timer_restarts=4), Polls(4, timer_restarts=4)] * 99, None),
        ([Polls(ongoing_ns=n * LOOK_NS) for n in range(99)], None),  # as when a link goes down
    ],
)
def test_packets_must_keep_waiting(watching, looks, verdict):
    with watching() as queue:
        assert queue.looks(*looks) == verdict


def test_a_long_timeout_takes_as_many_waits_and_no_more(watching):
    waiting = Polls(packets=90, busy_polls=30, ongoing_ns=150 * MS)
    with watching("400ms") as queue:
        assert queue.looks(*[waiting, late(1, 400 * MS, busy_polls=30)] * 9) == 8
    with watching("2s") as queue:
        assert queue.looks(*[HELD] * 9) == 4


def test_a_queue_that_has_recovered_or_was_relieved_is_not_starved(watching):
    with watching() as queue:
        queue.looks(*[SATURATED] * 4)
        assert queue.looks(HEALTHY) is None
        assert queue.looks(SATURATED) == 1
        queue.watch.forget(queue.watch.starvations()[0].napi)
        assert queue.looks(*[SATURATED] * 9) == 4


@pytest.mark.parametrize(
    ("looks", "undecided"),
    [
        ([IDLE], False),
        ([HEALTHY], False),
        ([LIGHT, IDLE], True),
        ([PAUSED, HEALTHY], False),
        ([LIGHT] * 4, False),
    ],
)
def test_a_short_watch_goes_on_only_while_most_evidence_is_bad(watching, looks, undecided):
    with watching() as queue:
        queue.looks(*looks)
        assert bool(queue.watch.undecided()) == undecided


@pytest.mark.parametrize(
    ("polls", "step", "is_held", "spins"),
    [
        (LIGHT, Usage(80 * MS, 120 * MS, 0), False, True),
        (LIGHT, Usage(200 * MS, 1 * MS, 0), False, False),  # it computes
        (LIGHT, Usage(1 * MS, 1 * MS, 1), False, False),  # it blocks
        (SATURATED, Usage(80 * MS, 120 * MS, 0), False, False),  # it polls
        (late(1, 190 * MS), Usage(0, 0, 0), True, False),
        (HELD, Usage(80 * MS, 120 * MS, 0), True, False),
    ],
)
def test_it_notes_what_the_suspender_does(watching, monkeypatch, polls, step, is_held, spins):
    usages = (Usage(*(part * n for part in step)) for n in range(9))
    monkeypatch.setattr(starvation, "usage", lambda host, pid, thread: next(usages))
    with watching() as queue:
        queue.looks(*[polls] * 4)
        [found] = queue.watch.starvations()
    assert (found.place, found.suspender) == ("RX queue 0 of eth0", SERVER)
    assert (found.is_held, found.spins) == (is_held, spins)
