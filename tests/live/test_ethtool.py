"""ethtool's operations on a veth: its GRO, and an ioctl that races with a rename."""

import fcntl
import socket
import struct

import pytest

from napictl.host import ethtool
from napictl.host.live import LiveHost
from tests.support.namespaces import add_veth, sh
from tests.support.rawnetlink import SUSPEND20, timings
from tests.support.running import napictl

GET_GRO, SET_GRO = 0x2B, 0x2C


@pytest.fixture
def swapped_midway(v0, monkeypatch):
    """v0 and v1 trade names just before the first ioctl. Returns the ifindex that v0 had."""
    real = fcntl.ioctl

    def late(*arguments):
        monkeypatch.setattr(fcntl, "ioctl", real)
        for old, new in (("v0", "spare"), ("v1", "v0"), ("spare", "v1")):
            sh(f"ip link set {old} down")
            sh(f"ip link set {old} name {new}")
        return real(*arguments)

    monkeypatch.setattr(fcntl, "ioctl", late)
    return socket.if_nametoindex("v0")


def test_a_write_follows_its_device_through_a_rename(swapped_midway):
    sh("ethtool -K v1 gro on")
    with LiveHost() as host:
        ethtool.ioctl(host, swapped_midway, struct.pack("II", SET_GRO, 0), write=True)
    assert "generic-receive-offload: off" in sh("ethtool -k v1")
    assert "generic-receive-offload: on" in sh("ethtool -k v0")
    assert "altname" not in sh("ip link")


def test_a_read_follows_its_device_through_a_rename(swapped_midway):
    with LiveHost() as host:
        answer = ethtool.ioctl(host, swapped_midway, struct.pack("II", GET_GRO, 0), write=False)
    assert struct.unpack("II", answer) == (GET_GRO, 1)


@pytest.mark.parametrize("way_back", ["undo", "reset"])
def test_one_command_creates_napis_and_sets_them(v0, way_back):
    napictl("set", "v1", "--gro", "on", "--preset", "suspend20")
    assert timings("v1") == [SUSPEND20] * 4
    assert "warning" not in napictl(way_back).err
    assert timings("v1") == []
    sh("ethtool -K v1 gro on")  # veth remembers the suspend timeout
    assert timings("v1") == [(0, 0, 0)] * 4


def test_what_gro_wakes_is_neither_waited_for_nor_left_out(v0, write_profile):
    write_profile('[[device]]\nmatch = { name = "v1" }\ngro = "on"\npreset = "suspend20"\n')
    napictl("apply", "--wait", "1s")
    assert timings("v1") == [SUSPEND20] * 4
    napictl("undo")
    add_veth("w0", "w1")
    sh("ip link add br0 up type bridge")
    for port in ("w0", "v1"):
        sh(f"ip link set {port} master br0")
    napictl("set", "br0", "--gro", "on", "--preset", "suspend20")
    assert timings("v1") == timings("w0") == [SUSPEND20] * 4


def test_a_rehearsed_undo_warns_of_its_reset(v0):
    napictl("set", v0, "--channels", "2")
    assert "changing channels resets the NIC" in napictl("undo", "--dry-run").err


def test_undoing_gro_off_brings_the_values_back(v0):
    napictl("set", v0, "--preset", "suspend20")
    napictl("set", v0, "--gro", "off")
    assert timings(v0) == []
    napictl("undo")
    assert timings(v0) == [SUSPEND20] * 4
