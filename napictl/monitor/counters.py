"""The kernel's running totals at one moment. None means unknown."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from napictl.core.model import Device
from napictl.core.polling import THREADED
from napictl.core.units import TICK_NS
from napictl.host.base import Host
from napictl.nic.survey import DeviceSurvey


class CpuTimes(NamedTuple):
    """The time that one CPU has spent idle, and in interrupts."""

    idle_ns: int
    irq_ns: int  # in hard and soft interrupts


class DeviceCounters(NamedTuple):
    """One device's running totals of packets and interrupts."""

    device: Device
    packets: int | None  # received
    queue_packets: Mapping[int, int]  # by RX queue; only the known ones
    interrupts: Mapping[int, int | None]  # by IRQ


class Sample(NamedTuple):
    """The counters of the sampled devices and of the host, at one moment."""

    time_ns: int  # on CLOCK_MONOTONIC
    devices: tuple[DeviceCounters, ...]
    cpus: Mapping[int, CpuTimes]  # the online ones
    host_interrupts: int | None  # of every kind, timers included
    busy_polled: int | None  # in the whole network namespace
    pollable: Mapping[int, int | None]  # packets of each device with NAPIs, by ifindex
    threads_poll: bool = False  # a NAPI thread busy-polls, which `busy_polled` doesn't count


class Sampler:
    """Reads the counters of some devices, with the queues and IRQs that the survey found."""

    def __init__(self, survey: DeviceSurvey, devices: Sequence[Device]) -> None:
        self.devices = tuple(devices)
        self._host = survey.host
        self._irqs = survey.irqs
        self._pollable = survey.receiving_links()
        self._threads_poll = any(
            THREADED.from_kernel(entry.get(THREADED.name)) == "busy-poll"
            for entries in survey.napi_entries.values()
            for entry in entries
        )

    def take(self) -> Sample:
        # Counters that are divided by one another, or by the time, are read back to back.
        statistics = self._host.read("/proc/stat") or ""
        now = time.monotonic_ns()
        totals = self._host.read("/proc/net/dev") or ""
        busy_polled = read_busy_polled(self._host)
        by_name = packets_by_name(totals)
        names = {link.ifindex: link.name for link in self._pollable}
        names |= {device.ifindex: device.name for device in self.devices if device.ifindex}
        packets: dict[int | None, int | None] = {
            ifindex: by_name.get(name) if self._still_has_name(ifindex, name) else None
            for ifindex, name in names.items()
        }
        return Sample(
            time_ns=now,
            devices=tuple(self._counters(d, packets.get(d.ifindex)) for d in self.devices),
            cpus=_cpu_times(statistics),
            host_interrupts=_host_interrupts(statistics),
            busy_polled=busy_polled,
            pollable={link.ifindex: packets[link.ifindex] for link in self._pollable},
            threads_poll=self._threads_poll,
        )

    def _still_has_name(self, ifindex: int, name: str) -> bool:
        """True unless another interface has taken this one's name."""
        return self._host.read_int(f"/sys/class/net/{name}/ifindex") in (ifindex, None)

    def _counters(self, device: Device, packets: int | None) -> DeviceCounters:
        if packets is None and not device.passed_through:  # gone: its IRQs may be another's
            return DeviceCounters(device, None, {}, dict.fromkeys(device.irqs))
        queues = {} if device.passed_through else read_queue_packets(self._host, device)
        if not queues and len(device.rx) == 1 and packets is not None:
            queues = dict.fromkeys(device.rx, packets)
        interrupts = {number: self._irqs.count(number) for number in device.irqs}
        return DeviceCounters(device, packets, queues, interrupts)


def read_queue_packets(host: Host, device: Device) -> dict[int, int]:
    """Return the packets received by each RX queue that the driver counts for."""
    return {
        entry["queue-id"]: entry["rx-packets"]
        for entry in host.netlink("qstats", device.ifindex) or []
        if entry["queue-type"] == "rx" and "rx-packets" in entry
    }


def packets_by_name(net_dev: str) -> dict[str, int]:
    """Return each interface's received packets, from the text of /proc/net/dev."""
    lines = re.findall(r"^ *([^:\n]+): *[0-9]+ +([0-9]+)", net_dev, re.M)
    return {name: int(packets) for name, packets in lines}


def read_busy_polled(host: Host) -> int | None:
    """Return how many packets programs have busy-polled in this network namespace."""
    rows = re.findall("^TcpExt:(.*)", host.read("/proc/net/netstat") or "", re.M)
    if len(rows) != 2:
        return None
    count = dict(zip(rows[0].split(), rows[1].split(), strict=False)).get("BusyPollRxPackets")
    return None if count is None else int(count)


def _cpu_times(statistics: str) -> dict[int, CpuTimes]:
    times = {}
    for cpu, columns in re.findall("^cpu([0-9]+) (.*)", statistics, re.M):
        idle, iowait, irq, softirq = map(int, columns.split()[3:7])
        times[int(cpu)] = CpuTimes((idle + iowait) * TICK_NS, (irq + softirq) * TICK_NS)
    return times


def _host_interrupts(statistics: str) -> int | None:
    total = re.search("^intr ([0-9]+)", statistics, re.M)
    return int(total[1]) if total else None
