"""What happened between two samples. None means unknown, as after a counter's reset."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from napictl.core.cpuset import CpuSet
from napictl.core.keys import DeviceKey
from napictl.core.model import Device, Queue
from napictl.core.polls import Polls, Waits, together, waits_of
from napictl.core.units import SECOND
from napictl.monitor.counters import CpuTimes, DeviceCounters, Sample


class CpuUse(NamedTuple):
    """How a CPU spent an interval, as shares from 0 to 1."""

    busy: float
    irq: float  # in hard and soft interrupts; a part of `busy`


class QueueActivity(NamedTuple):
    """The packets and interrupts of one RX queue between two samples."""

    queue: Queue
    packets: int | None
    interrupts: int | None
    packets_per_interrupt: float | None  # of all the queues that share its IRQ
    cpus: CpuSet | None  # where its IRQ arrives
    polls: Polls | None = None  # of its NAPI, which may serve other queues too


class DeviceActivity(NamedTuple):
    """The packets and interrupts of one device between two samples."""

    device: Device
    packets: int | None  # received
    interrupts: int | None  # of all its vectors
    other_interrupts: int | None  # of those that serve no RX queue
    queues: tuple[QueueActivity, ...]  # RX, by id
    napis: Mapping[int, Polls] = {}  # those that were measured, by id
    polls: Polls | None = None  # of all its NAPIs

    @property
    def packets_per_interrupt(self) -> float | None:
        return ratio(self.packets, self.interrupts)

    @property
    def rx_interrupts(self) -> int | None:
        """The interrupts of the vectors that serve RX queues; of all, if those are unknown."""
        return None if self.interrupts is None else self.interrupts - (self.other_interrupts or 0)


class Activity(NamedTuple):
    """The traffic, interrupts and CPU use between two samples."""

    duration_ns: int
    devices: tuple[DeviceActivity, ...]  # those of the later sample
    cpus: Mapping[int, CpuUse]  # those that were online in both
    busy_cpus: float | None  # the whole host's use: 1.5 is one CPU and a half
    host_interrupts: int | None  # of every kind, timers included
    busy_polled: int | None  # packets, in the whole network namespace; unknown if NAPI threads poll
    pollable: int | None  # packets of the namespace's devices with NAPIs, sampled or not

    @property
    def busy_polled_share(self) -> float | None:
        """The share of packets that programs busy-polled, from 0 to 1; None also without traffic.

        The kernel adds up what drivers' poll functions return, per namespace. So the divisor is the
        drivers' own count, taken before GRO merges packets, of every device that can be polled.
        Loopback never is, and a stacked device would count a packet again.
        """
        share = ratio(self.busy_polled, self.pollable)
        # A poll may be under way while the two counters are read.
        return None if share is None else min(share, 1.0)

    def per_second(self, count: int | None) -> float | None:
        return None if count is None else ratio(count * SECOND, self.duration_ns)

    def waits(self, polls: Polls | None) -> Waits | None:
        return waits_of(polls, self.duration_ns) if polls and self.duration_ns else None

    def use_of(self, cpus: Iterable[int]) -> CpuUse | None:
        """Return the mean use of these CPUs; None if none of them was online."""
        uses = [self.cpus[cpu] for cpu in cpus if cpu in self.cpus]
        if not uses:
            return None
        return CpuUse(*(sum(shares) / len(uses) for shares in zip(*uses, strict=True)))


def between(before: Sample, after: Sample, polls: Mapping[int, Polls] | None = None) -> Activity:
    """Return the activity between two samples. `polls` are those meanwhile, by NAPI id."""
    duration = after.time_ns - before.time_ns
    earlier = {_identity(counters.device): counters for counters in before.devices}
    spent = {
        cpu: CpuTimes(now.idle_ns - then.idle_ns, now.irq_ns - then.irq_ns)
        for cpu, now in after.cpus.items()
        if (then := before.cpus.get(cpu)) and duration > 0
    }
    busy = sum(1 - times.idle_ns / duration for times in spent.values())
    uncounted = before.threads_poll or after.threads_poll
    return Activity(
        duration_ns=duration,
        devices=tuple(
            _device(earlier.get(_identity(c.device)), c, polls or {}) for c in after.devices
        ),
        cpus={cpu: _use(times, duration) for cpu, times in spent.items()},
        busy_cpus=max(busy, 0.0) if spent else None,
        host_interrupts=_increase(before.host_interrupts, after.host_interrupts),
        busy_polled=None if uncounted else _increase(before.busy_polled, after.busy_polled),
        pollable=total(
            _increase(before.pollable.get(ifindex), after.pollable.get(ifindex))
            for ifindex in {*before.pollable, *after.pollable}
        ),
    )


def is_engaged(busy_polled_share: float | None) -> bool:
    """True if programs poll enough of the packets for suspension to count as at work."""
    return busy_polled_share is not None and busy_polled_share >= 0.01


def ratio(part: float | None, whole: float | None) -> float | None:
    """Return part / whole; None if either is unknown, or the whole is zero."""
    return part / whole if part is not None and whole else None


def total(counts: Iterable[int | None]) -> int | None:
    """Return the sum of the counts; None if any is unknown, or if there are none."""
    parts = list(counts)
    known = [count for count in parts if count is not None]
    return sum(known) if known and len(known) == len(parts) else None


def _increase(before: int | None, after: int | None) -> int | None:
    return None if before is None or after is None or after < before else after - before


def _identity(device: Device) -> tuple[DeviceKey, int | None]:
    """Return what must match in two samples for a device's counters to be comparable.

    When its driver is bound anew, a NIC keeps its key, but not its ifindex or its counters.
    """
    return device.key, device.ifindex


def _use(spent: CpuTimes, duration: int) -> CpuUse:
    # A tickless kernel times idleness exactly, but only samples the rest at its ticks.
    busy = min(max(1 - spent.idle_ns / duration, 0.0), 1.0)
    return CpuUse(busy, min(max(spent.irq_ns / duration, 0.0), busy))


def _device(
    before: DeviceCounters | None, after: DeviceCounters, polls: Mapping[int, Polls]
) -> DeviceActivity:
    device = after.device
    before = before or DeviceCounters(device, None, {}, {})
    fired: dict[int | None, int | None] = {
        irq: _increase(before.interrupts.get(irq), count) for irq, count in after.interrupts.items()
    }
    received = {
        number: _increase(before.queue_packets.get(number), after.queue_packets.get(number))
        for number in device.rx
    }
    received_on = defaultdict(list)
    for number, queue in device.rx.items():
        received_on[queue.irq].append(received[number])
    napis = {napi.id: polls[napi.id] for napi in device.napis if napi.id in polls}
    whole = together(napis.values()) if napis and len(napis) == len(device.napis) else None
    queues = tuple(
        QueueActivity(
            queue,
            received[number],
            fired.get(queue.irq),
            ratio(total(received_on[queue.irq]), fired.get(queue.irq)),
            device.irqs[queue.irq].effective_cpus if queue.irq else None,
            napis.get(queue.napi) if queue.napi else whole if len(device.rx) == 1 else None,
        )
        for number, queue in device.rx.items()
    )
    others = (count for irq, count in fired.items() if irq not in received_on)
    return DeviceActivity(
        device,
        packets=_increase(before.packets, after.packets),
        interrupts=total(fired.values()),
        other_interrupts=None if None in received_on else total(others),
        queues=queues,
        napis=napis,
        polls=whole,
    )
