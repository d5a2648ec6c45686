"""IRQ suspension on virtio-net, under a load from outside that saturates one server."""

import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.rawnetlink import napi_set
from tests.vm import knobs
from tests.vm.knobs import rx_napis, sh

GUEST = {"kernels": ["series", "bounded"], "exclusive": True}

SECOND = 10**9
DEFERRAL = {"defer_hard_irqs": 100, "gro_flush_timeout": 2_000_000}
# Longer than any test, so that the timer cannot stand in for a resume.
FOR_EVER = 600 * SECOND
# Windows are counted in packets, so a slow machine only makes them longer.
WARM_UP, WINDOW = 500, 8_000
PATIENCE = 60


class Counts(NamedTuple):
    packets: int
    busy_polled: int
    rx_interrupts: int
    all_interrupts: int


class Bench:
    def __init__(self, nic, outside, server, load):
        self.nic, self.outside, self.server, self.load = nic, outside, server, load
        self.name = nic.name

    def defer(self, suspend):
        napi_set(rx_napis(self.name)[0]["id"], **DEFERRAL, irq_suspend_timeout=suspend)
        self.await_packets(WARM_UP)

    def packets(self):
        return int(Path("/sys/class/net", self.name, "statistics/rx_packets").read_text())

    def interrupts(self):
        """The count of each of the device's vectors, by name."""
        counts = {}
        for vector in Path("/sys/bus/pci/devices", self.nic.pci, "msi_irqs").iterdir():
            irq = Path("/sys/kernel/irq", vector.name)
            name = (irq / "actions").read_text().strip().partition("-")[2]
            counts[name] = sum(map(int, (irq / "per_cpu_count").read_text().split(",")))
        return counts

    def await_packets(self, count):
        goal, deadline = self.packets() + count, time.monotonic() + PATIENCE
        while self.packets() < goal:
            assert time.monotonic() < deadline, "the traffic has stalled"
            time.sleep(0.1)

    def snapshot(self):
        irqs = self.interrupts()
        return Counts(self.packets(), knobs.busy_polled(), irqs["input.0"], sum(irqs.values()))

    def measure(self, label):
        before = self.snapshot()
        self.await_packets(WINDOW)
        counts = Counts(*(b - a for a, b in zip(before, self.snapshot(), strict=True)))
        print(f"\n{label}: {counts}")
        return counts

    def answers_ping(self, seconds=10):
        ping = ["ping", "-n", "-c1", f"-W{seconds}", self.nic.address]
        return self.outside.run(*ping, check=False).returncode == 0

    def stop_while_suspended(self):
        """Stop the server, and see the queue go silent. The signal can miss a suspension."""
        for _ in range(5):
            self.server.send_signal(signal.SIGSTOP)
            if not self.answers_ping(seconds=1):
                return
            self.server.send_signal(signal.SIGCONT)
            self.await_packets(WARM_UP)
        pytest.fail("IRQs are not suspended")


@pytest.fixture
def no_tx_interrupts(virtio_net):
    """TX completions have a NAPI of their own, which never defers, unless it is turned off."""

    def set_tx_frames(frames):
        sh(f"ip link set {virtio_net.name} down")
        sh(f"ethtool -C {virtio_net.name} tx-frames {frames}")
        virtio_net.configure()
        virtio_net.wait_ready()

    set_tx_frames(0)
    yield
    set_tx_frames(1)


@pytest.fixture
def bench(virtio_net, outside):
    name, address = virtio_net.name, virtio_net.address
    channels = len(rx_napis(name))
    # With one queue, a ping shares the server's fate.
    sh(f"ethtool -L {name} combined 1")
    server = subprocess.Popen([sys.executable, "-m", "tests.vm.echo", "serve", address])
    try:
        with outside.start("python3", "-m", "tests.vm.echo", "load", address, timeout=240) as load:
            bench = Bench(virtio_net, outside, server, load)
            bench.await_packets(WARM_UP)
            yield bench
    finally:
        server.kill()
        server.wait()
        knobs.reset(name)
        sh(f"ethtool -L {name} combined {channels}")


def assert_busy_polling_replaces(bench, interrupts):
    base = bench.measure("base")
    bench.defer(suspend=SECOND)
    suspended = bench.measure("suspend")
    assert suspended.busy_polled >= 0.95 * suspended.packets
    before, after = (getattr(counts, interrupts) / counts.packets for counts in (base, suspended))
    assert after < 0.01 * before


def test_suspension_replaces_rx_interrupts(bench):
    assert_busy_polling_replaces(bench, "rx_interrupts")


def test_suspension_replaces_all_interrupts_without_tx_napi(no_tx_interrupts, bench):
    assert_busy_polling_replaces(bench, "all_interrupts")


def test_deferral_alone_leaves_most_packets_to_softirq(bench):
    bench.defer(suspend=0)
    deferred = bench.measure("suspend timeout 0")
    assert deferred.busy_polled < 0.5 * deferred.packets


def test_ping_is_answered_when_the_load_stops(bench):
    bench.defer(suspend=FOR_EVER)
    bench.stop_while_suspended()
    bench.load.stop()
    bench.server.send_signal(signal.SIGCONT)
    # A ping sent at once could be fetched along with the backlog.
    time.sleep(1)
    assert bench.answers_ping()


def test_ping_is_answered_while_the_application_is_stopped(bench):
    bench.defer(suspend=4 * SECOND)
    bench.stop_while_suspended()
    assert bench.answers_ping()


def test_ping_is_answered_when_the_application_is_killed(bench):
    bench.defer(suspend=FOR_EVER)
    bench.stop_while_suspended()
    bench.server.kill()
    assert bench.answers_ping()
