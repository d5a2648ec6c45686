"""Samples of IRQ suspension: the NAPIs' timers, the packets received, and the programs' threads.

The kernel has no counter for suspension. But a suspended NAPI's timer is pending for far longer
than gro-flush-timeout, and /proc/timer_list shows it. That list covers all network namespaces, and
tells timers apart only by a hashed address.
"""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from napictl.core.model import Device
from napictl.core.polling import GRO_FLUSH, SUSPEND
from napictl.host.base import Host
from napictl.monitor.counters import packets_by_name, read_busy_polled, read_queue_packets
from napictl.server.threads import Usage, usage

_TIMER_LIST = "/proc/timer_list"
_NOW = re.compile(r"now at ([0-9]+)")
_CPU = re.compile(r"\ncpu: ([0-9]+)")
_NAPI_TIMER = re.compile(r"<(\w+)>, napi_watchdog\b.*\n # expires at ([0-9]+)")
_EPOLL_WAIT = re.compile("ep_poll|epoll_p?wait")  # the former may be inlined
_SWITCHES = re.compile(r"voluntary_ctxt_switches:\s*([0-9]+)")


class Program(NamedTuple):
    key: str
    name: str
    pids: tuple[int, ...]  # those that hold an epoll instance which prefers busy polling


class PacketSource(NamedTuple):
    """What one packet counter covers: an RX queue, or a device whose driver counts no finer."""

    device: str
    queue: int | None
    napis: int  # that can be suspended


class Timer(NamedTuple):
    expires_ns: int
    cpu: int  # where it was last started


class ThreadSample(NamedTuple):
    program: str  # the key
    sleeps: int  # voluntary context switches
    usage: Usage | None  # None while it sleeps
    in_epoll: bool = False  # asleep there; looked up only while a timer may be stalled
    preemptions: int = 0


class TimerSample(NamedTuple):
    """The parts are read in this order."""

    time_ns: int
    timers: Mapping[str, Timer]  # of suspended NAPIs, by hashed address
    threads: Mapping[int, ThreadSample]  # by TID
    stalled: frozenset[str]  # the timers that stayed as they were while the threads were read
    packets: Mapping[PacketSource, int]
    busy_polled: int  # in the whole network namespace


def why_blind(host: Host) -> str | None:
    """Why suspension can't be seen on this host; None if it can."""
    timers = host.read(_TIMER_LIST)
    if not timers:
        return f"{_TIMER_LIST} is unreadable: it takes root, and containers hide it"
    if not re.search(r"<\w+>, [a-z_]", timers):
        return f"{_TIMER_LIST} names no functions: the kernel lacks CONFIG_KALLSYMS"
    return None


class TimerSampler:
    def __init__(self, host: Host, programs: Sequence[Program], devices: Sequence[Device]) -> None:
        self._host = host
        self._programs = programs
        self._devices = [device for device in devices if any(n.suspends for n in device.napis)]
        values = [n.values for device in self._devices for n in device.napis if n.suspends]
        self.timeouts_ns = frozenset(int(v[SUSPEND.name] or 0) for v in values)
        self._deferral_ns = max((int(v[GRO_FLUSH.name] or 0) for v in values), default=0)

    def take(self) -> TimerSample:
        now, timers = self._timers()
        # A healthy worker's timer has nearly all of its time left, which saves the dearer reads.
        fresh = now + max(self.timeouts_ns) * 9 // 10
        aging = any(timer.expires_ns < fresh for timer in timers.values())
        threads = dict(self._threads(aging))
        again = self._timers()[1] if aging else {}
        stalled = frozenset(address for address, _ in timers.items() & again.items())
        return TimerSample(
            now, timers, threads, stalled, self._packets(), read_busy_polled(self._host) or 0
        )

    def _timers(self) -> tuple[int, dict[str, Timer]]:
        start = time.monotonic_ns()
        head, *parts = _CPU.split(self._host.read(_TIMER_LIST) or "")
        # The time at the end of the read, or being preempted would make deferral look long.
        began = _NOW.search(head)
        now = (int(began[1]) if began else start) + time.monotonic_ns() - start
        return now, {
            address: Timer(int(expires), int(cpu))
            for cpu, text in zip(parts[::2], parts[1::2], strict=True)
            for address, expires in _NAPI_TIMER.findall(text)
            if int(expires) > now + self._deferral_ns
        }

    def _threads(self, with_wchan: bool) -> Iterator[tuple[int, ThreadSample]]:
        for program in self._programs:
            for pid in program.pids:
                for tid in self._host.listdir(f"/proc/{pid}/task"):
                    if thread := self._thread(program, pid, int(tid), with_wchan):
                        yield int(tid), thread

    def _thread(
        self, program: Program, pid: int, tid: int, with_wchan: bool
    ) -> ThreadSample | None:
        folder = f"/proc/{pid}/task/{tid}"
        # Not schedstat, which takes CONFIG_SCHED_INFO.
        status = self._host.read(f"{folder}/status") or ""
        if not status:
            return None
        sleeps, preemptions = map(int, _SWITCHES.findall(status)[-2:])
        asleep = "\nState:\tS" in status
        used = None if asleep else usage(self._host, pid, tid)
        wchan = self._host.read(f"{folder}/wchan") if asleep and with_wchan else None
        return ThreadSample(
            program.key, sleeps, used, bool(_EPOLL_WAIT.search(wchan or "")), preemptions
        )

    def _packets(self) -> dict[PacketSource, int]:
        packets: dict[PacketSource, int] = {}
        totals = None
        for device in self._devices:
            napis = {napi.id for napi in device.napis if napi.suspends}
            queues = read_queue_packets(self._host, device)
            if queues and queues.keys() >= device.rx.keys():
                # Not the NAPIs' own number: some drivers have separate ones for sending.
                rx = (q.id for q in device.rx.values() if q.napi is None or q.napi in napis)
                packets |= {PacketSource(device.name, queue, 1): queues[queue] for queue in rx}
            else:
                totals = totals or packets_by_name(self._host.read("/proc/net/dev") or "")
                packets[PacketSource(device.name, None, len(napis))] = totals.get(device.name, 0)
        return packets
