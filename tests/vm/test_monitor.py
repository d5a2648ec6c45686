"""top and metrics on real queue counters and IRQs, against ethtool and /proc/interrupts."""

import re
from pathlib import Path

import pytest

from napictl.host.live import LiveHost
from napictl.top.document import report_document
from napictl.top.watch import Watch
from tests.support.namespaces import sh
from tests.support.prometheus import Scrape
from tests.support.running import napictl

GUEST = {"kernels": ["6.1", "series", "mainline"]}

# Each datagram is a flow of its own, so that they spread over the queues.
SEND = """
import socket, sys, time
for port in range(20000, 20100):
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", (sys.argv[1], port))
    time.sleep(0.002)
"""


def under_traffic(nic, outside):
    with LiveHost() as host:
        watch = Watch(host, [nic.name])
        outside.run("python3", "-c", SEND, nic.address)
        outside.run("ping", "-c1", "-w20", nic.address)
        return watch.read()


def fired():
    """Each IRQ's count, by its name."""
    lines = re.findall(r"^ *\d+:([ \d]+) .* (\S+)$", Path("/proc/interrupts").read_text(), re.M)
    return {name: sum(map(int, counts.split())) for counts, name in lines}


def inputs_fired():
    return [count for name, count in sorted(fired().items()) if "-input." in name]


def received(nic):
    return int(Path(f"/sys/class/net/{nic.name}/statistics/rx_packets").read_text())


@pytest.mark.kernels("series", "mainline")
def test_virtio_net_has_packets_and_interrupts_for_each_queue(virtio_net, outside):
    packets, interrupts = received(virtio_net), inputs_fired()
    reading = under_traffic(virtio_net, outside)
    [device] = reading.activity.devices
    assert 100 <= sum(q.packets for q in device.queues) <= received(virtio_net) - packets
    assert sum(bool(queue.packets) for queue in device.queues) > 1
    for queue, before, after in zip(device.queues, interrupts, inputs_fired(), strict=True):
        assert queue.interrupts <= after - before
    assert sum(q.interrupts for q in device.queues) > 0
    assert device.interrupts == sum(q.interrupts for q in device.queues) + device.other_interrupts
    assert reading.activity.busy_polled_share == 0
    for queue in report_document(reading)["devices"][0]["queues"]:
        effective = Path(f"/proc/irq/{queue['irq']}/effective_affinity_list").read_text()
        assert queue["effective_cpus"] == effective.strip()
        assert 0 <= queue["irq_share"] <= queue["busy_share"] <= 1


@pytest.mark.kernels("6.1")
def test_without_qstats_queues_have_interrupts_and_unknown_packets(virtio_net, outside):
    [device] = under_traffic(virtio_net, outside).activity.devices
    assert device.packets >= 100
    assert [(q.packets, q.packets_per_interrupt) for q in device.queues] == [(None, None)] * 4
    assert sum(queue.interrupts for queue in device.queues) > 0


def test_a_single_queue_has_the_packets_of_its_device(e1000e, outside):
    [device] = under_traffic(e1000e, outside).activity.devices
    [queue] = device.queues
    assert queue.packets == device.packets >= 100
    assert queue.packets_per_interrupt == queue.packets / queue.interrupts


def test_the_report_has_a_row_for_each_queue(virtio_net):
    lines = napictl("top", virtio_net.name, "--count", 1, "--interval", "0.1").out.splitlines()
    rows = [line.split() for line in lines[2:-1] if line.startswith(virtio_net.name)]
    assert [row[1] for row in rows] == ["all", "rx0", "rx1", "rx2", "rx3", "other"]
    assert all(len(row) == 15 and row[5] != "-" for row in rows)


def test_metrics_hold_the_kernels_counters(virtio_net, kernel):
    name = virtio_net.name
    packets, interrupts = received(virtio_net), inputs_fired()
    scrape = Scrape(napictl("metrics").out)
    assert packets <= scrape.value("device_packets_total", device=name) <= received(virtio_net)
    for queue, (before, after) in enumerate(zip(interrupts, inputs_fired(), strict=True)):
        assert before <= scrape.value("interrupts_total", device=name, queue=queue) <= after
    by_queue = scrape.values("queue_packets_total", device=name)
    if kernel == "6.1":
        assert by_queue == []
        assert scrape.value("defer_hard_irqs", device=name) == 0
        assert scrape.values("irq_suspend_timeout_seconds") == []
    else:
        assert len(by_queue) == 4
        assert packets <= sum(by_queue) <= received(virtio_net)
        assert scrape.value("irq_suspend_timeout_seconds", device=name, queue=3) == 0


@pytest.mark.kernels("series", "mainline")
def test_a_driver_bound_anew_gives_one_unknown_reading(e1000e):
    driver = Path("/sys/bus/pci/drivers/e1000e")
    with LiveHost() as host:
        watch = Watch(host, [e1000e.pci])
        (driver / "unbind").write_text(e1000e.pci)
        (driver / "bind").write_text(e1000e.pci)
        e1000e.configure()
        [rebound] = watch.read().activity.devices
        e1000e.wait_ready()
        sh(f"ping -c1 -w20 {e1000e.peer}")
        [settled] = watch.read().activity.devices
    assert (rebound.packets, rebound.interrupts) == (None, None)
    assert settled.packets > 0
    assert settled.interrupts > 0
