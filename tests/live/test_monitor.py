"""Counters to rates, with a known number of packets."""

import socket
from pathlib import Path

import pytest

from napictl.host.live import LiveHost
from napictl.top.watch import Watch
from tests.support.namespaces import sh
from tests.support.running import eventually
from tests.support.traffic import PAYLOAD, PORT, Wire

SO_BUSY_POLL, UDP_GRO = 46, 104


@pytest.fixture
def host():
    with LiveHost() as host:
        yield host


@pytest.fixture
def wire():
    return Wire("v0", "v1")


def deliver(wire, count):
    counter = Path(f"/sys/class/net/{wire.name}/statistics/rx_packets")
    expected = int(counter.read_text()) + count
    wire.send(count)
    eventually(lambda: int(counter.read_text()) == expected)


@pytest.fixture
def poll_64(wire):
    """A function that has 64 packets arrive, and takes them by busy polling alone."""
    with wire.masked_receiver() as receiver:
        receiver.setsockopt(socket.SOL_UDP, UDP_GRO, 1)
        receiver.setsockopt(socket.SOL_SOCKET, SO_BUSY_POLL, 10**7)
        receiver.setblocking(True)

        def poll():
            wire.send(64)
            sizes = []
            while sum(sizes) < 64 * len(PAYLOAD):
                sizes.append(len(receiver.recv(65536)))
            return len(sizes)

        yield poll


def test_it_counts_the_packets_between_two_readings(host, wire):
    deliver(wire, 7)
    watch = Watch(host, [])
    deliver(wire, 50)
    activity = watch.read().activity
    [device] = activity.devices
    assert (device.packets, device.queues[0].packets) == (50, 50)
    assert (device.interrupts, device.packets_per_interrupt) == (None, None)
    assert activity.busy_polled_share == 0
    assert activity.host_interrupts is not None
    assert activity.cpus


def test_the_share_is_unknown_without_traffic(host, wire):
    activity = Watch(host, []).read().activity
    assert (activity.pollable, activity.busy_polled_share) == (0, None)


def test_the_share_counts_packets_before_gro_merges_them(host, poll_64):
    watch = Watch(host, ["v0"])
    assert poll_64() < 64
    activity = watch.read().activity
    assert (activity.busy_polled, activity.pollable, activity.busy_polled_share) == (64, 64, 1)


def test_the_share_covers_every_napi_of_the_namespace_but_not_loopback(host, poll_64):
    other = Wire("w0", "w1", subnet=2)
    sh("ip link set lo up")
    watch = Watch(host, ["w0"])
    poll_64()
    deliver(other, 192)
    with socket.socket(type=socket.SOCK_DGRAM) as local:
        local.sendto(b"x", ("127.0.0.1", PORT))
    activity = watch.read().activity
    assert activity.busy_polled_share == 0.25
    assert [device.packets for device in activity.devices] == [192]


def test_a_removed_device_is_missing_until_it_returns(host, wire):
    watch = Watch(host, ["v0"])
    watch.read()
    sh("ip link del v0")
    reading = watch.read()
    assert (reading.missing, reading.activity.devices) == (("v0",), ())
    wire = Wire("v0", "v1")
    eventually(lambda: not watch.read().missing)
    deliver(wire, 5)
    assert watch.read().activity.devices[0].packets == 5


def test_a_new_device_under_the_old_name_is_not_compared_with_the_old_one(host, wire):
    watch = Watch(host, ["v0"])
    watch.read()
    sh("ip link del v0")
    deliver(Wire("v0", "v1"), 20)
    activity = watch.read().activity
    assert (activity.devices[0].packets, activity.pollable) == (None, None)


def test_a_renamed_device_keeps_its_count(host, wire):
    watch = Watch(host, [])
    watch.read()
    deliver(wire, 9)
    sh("ip link set v0 name uplink")
    [device] = watch.read().activity.devices
    assert (device.device.name, device.packets) == ("uplink", 9)
