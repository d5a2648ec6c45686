"""`show` and `set` on kernels without napi-set, and `--queues` on those with it."""

import subprocess
from pathlib import Path

import pytest

from tests.support import rawnetlink
from tests.support.running import napictl
from tests.vm.irqs import shown, undo_all

GUEST = {"kernels": ["6.1", "6.12", "series", "mainline"]}
old_kernels = pytest.mark.kernels("6.1", "6.12")


@pytest.fixture(autouse=True)
def tidy():
    yield
    undo_all()


def sysfs(nic):
    files = ("napi_defer_hard_irqs", "gro_flush_timeout", "threaded")
    return [int(Path("/sys/class/net", nic.name, file).read_text()) for file in files]


@old_kernels
def test_a_whole_device_goes_through_sysfs(nic, kernel):
    assert "through sysfs" in napictl("set", nic.name, "--preset", "defer50").err
    assert sysfs(nic) == [100, 50_000, 0]
    device = shown(nic)
    assert device["device_wide"]["gro_flush_timeout_ns"] == 50_000
    values = {(n["gro_flush_timeout_ns"], n["irq_suspend_timeout_ns"]) for n in device["napis"]}
    assert values == (set() if kernel == "6.1" else {(50_000, None)})
    assert "gro-flush-timeout 50us" in napictl().out
    napictl("undo")
    assert sysfs(nic) == [0, 0, 0]


@old_kernels
@pytest.mark.parametrize(
    "more", [["--irq-suspend-timeout", "20ms"], ["--queues", "0"], ["--napi", "513"]]
)
def test_a_request_for_more_fails_before_any_write(virtio_net, more):
    error = napictl("set", virtio_net.name, "--preset", "defer50", *more, expect=1).err
    assert "Linux 6.13" in error and "kernel/" in error
    assert sysfs(virtio_net) == [0, 0, 0]


@old_kernels
def test_threads_are_not_turned_off_while_the_link_is_down(virtio_net):
    napictl("set", virtio_net.name, "--threaded", "on")
    subprocess.run(["ip", "link", "set", virtio_net.name, "down"], check=True)
    try:
        assert "hang" in napictl("set", virtio_net.name, "--threaded", "off", expect=1).err
        assert "hang" in napictl("undo", expect=4).err
        assert sysfs(virtio_net) == [0, 0, 1]
    finally:
        virtio_net.configure()
    napictl("undo")
    assert sysfs(virtio_net) == [0, 0, 0]


@pytest.mark.kernels("series", "mainline")
def test_queues_changes_those_queues_alone(virtio_net, e1000e):
    for nic, selected in ((virtio_net, {1, 3}), (e1000e, {0})):
        ids = ",".join(map(str, selected))
        assert napictl("set", nic.name, "--queues", ids, "--preset", "suspend20").err == ""
        rx = [queue for queue in rawnetlink.queues(nic.name) if queue["type"] == 0]
        tuned = {n["id"] for n in rawnetlink.napis(nic.name) if n["irq_suspend_timeout"]}
        assert tuned == {queue["napi_id"] for queue in rx if queue["id"] in selected}
