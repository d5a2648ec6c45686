"""Verdicts on made-up samples, and how the detector paces itself."""

from types import SimpleNamespace

import pytest

from napictl.core.model import Napi, Queue
from napictl.core.units import MS
from napictl.server.threads import Usage
from napictl.server.waits.detector import Detector
from napictl.server.waits.starvation import judge, suspicious
from napictl.server.waits.suspension import (
    PacketSource,
    Program,
    ThreadSample,
    Timer,
    TimerSample,
    TimerSampler,
    why_blind,
)

TIMEOUTS = {20 * MS}
QUEUES = [PacketSource("eth0", queue, 1) for queue in range(4)]
RX0, RX1 = QUEUES[:2]


def look(*parts, sources=(RX0,), step=4):
    """A quarter of a second. Each part gives its share of a sample for a time in ms."""
    samples = []
    for now in range(1000, 1250, step):
        timers, threads, packets, polled = {}, {}, dict.fromkeys(sources, 0), 0
        for part in (part(now) for part in parts):
            timers |= part.get("timers", {})
            threads |= part.get("threads", {})
            packets |= part.get("packets", {})
            polled += part.get("polled", 0)
        stalled = frozenset(a for a, t in timers.items() if t.expires_ns < (now + 18) * MS)
        samples.append(TimerSample(now * MS, timers, threads, stalled, packets, polled))
    return samples


def verdicts(samples):
    return {found.program: found.cause for found in judge(samples, TIMEOUTS)}


def started(at, cpu=0, timeout=20):
    return Timer((at + timeout) * MS, cpu)


def running(program, ms, system=0.5, cpu=0, sleeps=0):
    return ThreadSample(
        program, sleeps, Usage(int(ms * (1 - system) * MS), int(ms * system * MS), cpu)
    )


def unpolled(now):
    return {"timers": {"a": started(now)}, "threads": {1: running("bad", now)}}


def spinning(period=21, system=0.5, packets=True):
    def part(now):
        return {
            "timers": {"a": started(now - now % period)} if now % period < 20 else {},
            "threads": {1: running("bad", now, system)},
            "packets": {RX0: now // period * packets},
        }

    return part


def saturated(source=RX0, cpu=1, counted=True):
    return lambda now: {
        "timers": {"b": started(now, cpu)},
        "threads": {2: running("good", now, cpu=cpu)},
        "packets": {source: now * 100 * counted},
        "polled": now * 100,
    }


def preempted(now):
    """Healthy, but it gets its CPU for one millisecond in 21."""
    turns = now // 21
    return {
        "timers": {"b": started(turns * 21)} if now % 21 < 20 else {},
        "threads": {2: running("good", turns * 2)},
        "packets": {RX0: turns * 100},
        "polled": turns * 50,
    }


def stalling(cpu=0, timeout=20):
    """A timer alone, which runs out again and again."""
    return lambda now: {"timers": {"c": started(now - now % timeout, cpu, timeout)}}


def dozing(in_epoll=True):
    """A worker that wakes often, but is seldom seen awake."""

    def part(now):
        asleep = ThreadSample("bad", now, None, in_epoll)
        return {"threads": {1: asleep if now % 40 else running("bad", now / 10, sleeps=now)}}

    return part


def test_a_timer_that_is_restarted_while_nothing_is_polled():
    [found] = judge(look(unpolled), TIMEOUTS)
    assert (found.program, found.cause, found.certain) == ("bad", "never-polls", True)
    assert (found.device, found.queue, found.packets, found.busy_polled) == ("eth0", 0, 0, 0)
    assert found.longest_gap_ns == 240 * MS
    assert found.busy == pytest.approx(1)


def test_sleeping_on_locks_resumes_nothing():
    def contended(now):
        return unpolled(now) | {"threads": {1: running("bad", now, sleeps=now)}}

    assert verdicts(look(contended)) == {"bad": "never-polls"}


def test_one_short_lapse_is_no_starvation():
    def lapse(now):
        held = min(now, 1100) + max(now - 1148, 0)
        return saturated()(now) | {"packets": {RX0: held}, "polled": held}

    assert not verdicts(look(lapse))


def test_a_worker_that_takes_packets_only_when_the_timer_fires():
    [found] = judge(look(spinning(), sources=QUEUES), TIMEOUTS)
    assert (found.cause, found.queue, found.longest_gap_ns) == ("spins", 0, 20 * MS)


@pytest.mark.parametrize(
    "part",
    [spinning(system=0.02), spinning(period=30), spinning(packets=False), preempted],
    ids=["computing", "not waiting for packets", "no packets waited", "preempted"],
)
def test_a_timer_may_run_out_for_other_reasons(part):
    assert not verdicts(look(part))


def test_samples_a_timeout_apart_do_not_show_that_a_timer_ran_out():
    def fed_by_interrupts(now):
        return saturated()(now) | {"timers": {"b": started(now - 3, cpu=1)}, "polled": 0}

    assert not verdicts(look(fed_by_interrupts, step=21))


def test_a_queue_stays_suspended_while_its_worker_sleeps_in_epoll():
    assert verdicts(look(stalling(), dozing(), sources=QUEUES)) == {"bad": "abandons"}


def test_an_idle_queue_is_not_named_for_the_abandoned_ones():
    def traffic(now):
        return {"packets": {q: (now + 4 * q.queue) // 12 for q in QUEUES[:3]}}

    [found] = judge(look(stalling(), dozing(), traffic, sources=QUEUES), TIMEOUTS)
    assert (found.device, found.queue) == ("eth0", None)


def test_a_worker_that_sleeps_on_a_lock_will_come_back():
    assert not verdicts(look(stalling(), dozing(in_epoll=False), sources=QUEUES))


@pytest.mark.parametrize("sources", [[RX0], QUEUES])
def test_saturation_is_healthy_and_needs_no_long_look(sources):
    samples = look(saturated(), sources=sources)
    assert not verdicts(samples) and not suspicious(samples, TIMEOUTS)


@pytest.mark.parametrize("part", [unpolled, spinning()])
def test_three_samples_raise_suspicion(part):
    assert suspicious(look(part)[:3], TIMEOUTS)


def test_counters_that_lag_are_not_taken_for_silence():
    assert not verdicts(look(saturated(counted=False)))


def test_a_busy_thread_is_harmless_while_nothing_is_suspended():
    assert not verdicts(look(lambda now: {"threads": {1: running("good", now)}}))


@pytest.mark.parametrize(("part", "cause"), [(unpolled, "never-polls"), (spinning(), "spins")])
def test_a_saturated_neighbour_hides_nothing(part, cause):
    found = judge(look(part, saturated(RX1), sources=[RX0, RX1]), TIMEOUTS)
    [culprit] = [starvation for starvation in found if starvation.program == "bad"]
    assert (culprit.cause, culprit.queue) == (cause, 0)
    # Both keep their timers running, and nothing says whose queue is the silent one.
    assert [s.certain for s in found] == ([False, False] if part is unpolled else [True])


def test_a_neighbour_that_sometimes_sleeps_is_cleared():
    def busy(now):
        thread = running("good", now, cpu=1, sleeps=now // 100)
        return saturated(RX1)(now) | {"threads": {2: thread}}

    assert verdicts(look(unpolled, busy, sources=[RX0, RX1])) == {"bad": "never-polls"}


@pytest.mark.parametrize(
    ("timer", "sources"),
    [
        (stalling(cpu=5), QUEUES),
        (stalling(timeout=200), QUEUES),
        (stalling(timeout=8), QUEUES),
        (stalling(), [RX0]),
    ],
    ids=["another CPU", "a longer timeout", "a shorter timeout", "we have one queue"],
)
def test_another_namespaces_timer_is_not_ours(timer, sources):
    assert not verdicts(look(timer, dozing(), sources=sources))


def test_a_timer_that_starts_while_we_sleep_is_not_ours():
    def once(now):
        return dozing()(min(now, 1004))

    assert not verdicts(look(stalling(), once, sources=QUEUES))


class Files:
    """A host that has only these files, and notes which are read."""

    def __init__(self, files):
        self.files, self.reads = files, []

    def read(self, path):
        self.reads.append(path)
        return self.files.get(path)

    def listdir(self, _):
        return []

    def netlink(self, *_):
        return []


TIMER_LIST = """Timer List Version: v0.10
now at 5000000000 nsecs

cpu: 0
active timers:
 #0: <00000000f7ff1ab3>, napi_watchdog, S:01
 # expires at 5000015000-5000015000 nsecs [in 15000 to 15000 nsecs]
 #1: <000000008c440cdf>, hrtimer_wakeup, S:01
 # expires at 9000000000-9000050000 nsecs [in 4000000000 to 4000050000 nsecs]

cpu: 3
active timers:
 #0: <0000000073a0f901>, napi_watchdog, S:01
 # expires at 25000000000-25000000000 nsecs [in 20000000000 to 20000000000 nsecs]
"""
PROGRAMS = [Program("bad", "bad", (7,))]
VALUES = {"defer-hard-irqs": 100, "gro-flush-timeout": 20_000, "irq-suspend-timeout": 20 * MS}
DEVICES = [
    SimpleNamespace(name="eth0", ifindex=2, rx={}, napis=[Napi(1, None, VALUES, None, None)])
]


def test_only_a_napi_timer_beyond_deferral_is_a_suspension():
    sample = TimerSampler(Files({"/proc/timer_list": TIMER_LIST}), PROGRAMS, DEVICES).take()
    assert sample.timers == {"0000000073a0f901": Timer(25_000_000_000, 3)}


def test_queues_are_counted_apart_though_the_driver_has_napis_for_sending():
    host = Files({})
    host.netlink = lambda *_: [{"queue-type": "rx", "queue-id": q, "rx-packets": 7} for q in (0, 1)]
    rx = {q: Queue("rx", q, q + 1, None, None, None) for q in (0, 1)}
    napis = [Napi(number, None, VALUES, None, None) for number in range(1, 5)]
    device = SimpleNamespace(name="eth0", ifindex=2, rx=rx, napis=napis)
    assert TimerSampler(host, PROGRAMS, [device]).take().packets == {RX0: 7, RX1: 7}


def test_it_says_why_it_cannot_see():
    nameless = TIMER_LIST.replace("napi_watchdog", "0xffff81").replace("hrtimer_wakeup", "0xffff82")
    assert why_blind(Files({"/proc/timer_list": TIMER_LIST})) is None
    assert "CONFIG_KALLSYMS" in why_blind(Files({"/proc/timer_list": nameless}))
    assert "unreadable" in why_blind(Files({}))


def test_an_idle_program_costs_one_read():
    host = Files({"/proc/7/stat": "7 (a) b) S" + " 5" * 49})
    detector = Detector(host, PROGRAMS, DEVICES)
    detector.poll()
    host.reads.clear()
    assert detector.poll() == []
    assert host.reads == ["/proc/7/stat"]


def test_two_of_five_looks_must_agree(monkeypatch):
    found = judge(look(unpolled), TIMEOUTS)
    looks = iter([found, [], [], [], [], found, [], [], [], found, []])
    monkeypatch.setattr(Detector, "_is_busy", lambda _: True)
    monkeypatch.setattr(Detector, "_look", lambda _: next(looks))
    detector = Detector(Files({}), PROGRAMS, DEVICES)
    assert [call for call in range(11) if detector.poll()] == [9]
