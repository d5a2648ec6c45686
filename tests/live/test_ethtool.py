"""The ioctl takes a name, and must reach the device with the ifindex all the same."""

import fcntl
import socket
import struct
import subprocess

import pytest

from napictl.host import ethtool
from napictl.host.live import LiveHost

GET_GRO, SET_GRO = 0x2B, 0x2C


def output(command):
    return subprocess.check_output(command, shell=True, text=True)


@pytest.fixture
def swapped_midway(v0, monkeypatch):
    """v0 and v1 trade names just before the first ioctl. Returns the ifindex that v0 had."""
    real = fcntl.ioctl

    def late(*arguments):
        monkeypatch.setattr(fcntl, "ioctl", real)
        for old, new in (("v0", "spare"), ("v1", "v0"), ("spare", "v1")):
            output(f"ip link set {old} down && ip link set {old} name {new}")
        return real(*arguments)

    monkeypatch.setattr(fcntl, "ioctl", late)
    return socket.if_nametoindex("v0")


def test_a_write_follows_its_device_through_a_rename(swapped_midway):
    output("ethtool -K v1 gro on")
    with LiveHost() as host:
        ethtool.ioctl(host, swapped_midway, struct.pack("II", SET_GRO, 0), write=True)
    assert "generic-receive-offload: off" in output("ethtool -k v1")
    assert "generic-receive-offload: on" in output("ethtool -k v0")
    assert "altname" not in output("ip link")


def test_a_read_follows_its_device_through_a_rename(swapped_midway):
    with LiveHost() as host:
        answer = ethtool.ioctl(host, swapped_midway, struct.pack("II", GET_GRO, 0), write=False)
    assert struct.unpack("II", answer) == (GET_GRO, 1)
