"""Queue to IRQ to CPU on real drivers."""

import errno
import os
import subprocess
from pathlib import Path
from pprint import pformat

import pytest

from tests.support.faults import before_each_write, fail
from tests.support.findings import findings
from tests.support.rawnetlink import napis
from tests.support.running import eventually, napictl
from tests.vm.irqs import affinity, counts, placement, shown, undo_all, vectors

GUEST = {"kernels": ["6.1", "series", "mainline"]}

NAMES = {
    "virtio_net": {"rx": "-input.{}", "tx": "-output.{}"},
    "e1000e": {"rx": "-rx-{}", "tx": "-tx-{}"},
    "vmxnet3": {"rx": "-rxtx-{}", "tx": "-rxtx-{}"},
}


@pytest.fixture(autouse=True)
def tidy():
    yield
    undo_all()


def rx_irqs(nic):
    return [queue["irq"] for queue in shown(nic)["queues"] if queue["type"] == "rx"]


def test_each_queue_has_the_irq_that_bears_its_name(nic):
    queues = shown(nic)["queues"]
    assert len(queues) == (2 if nic.driver == "e1000e" else 8)
    for queue in queues:
        ending = NAMES[nic.driver][queue["type"]].format(queue["id"])
        [irq] = [irq for name, irq in vectors(nic).items() if name.endswith(ending)]
        assert (queue["irq"], queue["cpus"]) == (irq, affinity(irq))


def test_what_a_cpu_sends_raises_its_own_tx_queues_irq(virtio_net):
    """Names aside: XPS picks the queue, and that queue's IRQ must be the one that fires."""
    napictl("pin", virtio_net.name, "--cpus", "3,2,1,0")
    irqs = [queue["irq"] for queue in shown(virtio_net)["queues"] if queue["type"] == "tx"]
    for queue, cpu in enumerate("3210"):
        before = [sum(counts(irq)) for irq in irqs]
        ping = ["ping", "-q", "-c20", "-i0.01", "-w20", virtio_net.peer]
        subprocess.run(["taskset", "-c", cpu, *ping], check=True)
        raised = [sum(counts(irq)) - count for irq, count in zip(irqs, before, strict=True)]
        assert raised.index(max(raised)) == queue and max(raised) > 0


def test_traffic_raises_the_counts_on_the_chosen_cpus(nic, outside):
    before = placement(nic)
    napictl("pin", nic.name, "--cpus", "2,3,1,0", "--other-cpus", "1")
    chosen = dict(zip(rx_irqs(nic), [2, 3, 1, 0], strict=False))

    def traffic():
        outside.run("python3", "tests/vm/spray.py", nic.address)

    traffic()  # an IRQ may take one more interrupt where it was
    start = {irq: counts(irq) for irq in chosen}
    traffic()
    fired = {
        irq: cpus
        for irq in chosen
        if (cpus := [cpu for cpu, count in enumerate(counts(irq)) if count > start[irq][cpu]])
    }
    assert fired and fired == {irq: [chosen[irq]] for irq in fired}
    assert {irq["cpus"] for irq in shown(nic)["other_irqs"] if irq["names"]} == {"1"}
    napictl("undo")
    assert placement(nic) == before


def test_a_snapshot_shows_as_the_host_does(virtio_net, e1000e, vmxnet3, tmp_path):
    path = tmp_path / "host.json"

    def record_while_nothing_moves():  # IRQs that earlier tests unpinned move when they next fire
        before = napictl("show", "--json").json
        path.write_text(napictl("snapshot").out)
        return napictl("show", "--json").json == before and before

    live = eventually(record_while_nothing_moves)
    assert {"virtio_net", "e1000e", "vmxnet3"} <= {device["driver"] for device in live["devices"]}
    recorded = napictl("show", "--json", "--from", path).json
    assert pformat(recorded).splitlines() == pformat(live).splitlines()


def test_stale_names_after_a_rename(e1000e, kernel):
    name, irqs = e1000e.name, rx_irqs(e1000e)
    renamed = subprocess.run(["ip", "link", "set", name, "name", "uplink"]).returncode == 0
    assert renamed == (kernel != "6.1")  # which renames no link that is up
    try:
        assert rx_irqs(e1000e) == irqs
    finally:
        subprocess.run(["ip", "link", "set", e1000e.name, "name", name])


def test_an_offline_cpu_is_refused_and_left_out_of_local(vmxnet3):
    switch = Path("/sys/devices/system/cpu/cpu3/online")
    switch.write_text("0")
    try:
        before = placement(vmxnet3)
        assert "CPU 3 is offline" in napictl("pin", vmxnet3.name, "--cpus", "0-3", expect=1).err
        assert placement(vmxnet3) == before
        napictl("pin", vmxnet3.name, "--cpus", "local", "--no-xps")
        assert [affinity(irq) for irq in rx_irqs(vmxnet3)] == ["0", "1", "2", "0"]
    finally:
        switch.write_text("1")


@pytest.mark.parametrize(
    ("code", "words"),
    [(errno.ENOSPC, "out of interrupt vectors"), (errno.EPERM, "manages"), (errno.EIO, "manages")],
)
def test_a_refused_irq_is_explained_and_nothing_stays_half_pinned(
    vmxnet3, monkeypatch, code, words
):
    before, midway = placement(vmxnet3), []

    def act(n):
        if n == 2:
            midway.append(placement(vmxnet3))
            fail(code)

    before_each_write(monkeypatch, act)
    assert words in napictl("pin", vmxnet3.name, "--cpus", "3,2,1,0", expect=1).err
    assert placement(vmxnet3) == before != midway[0]


def test_a_real_managed_irq():
    """No emulated NIC has one, so the disk's stands in."""
    from napictl.core.changes import Address, Change
    from napictl.core.errors import Failure
    from napictl.discover.survey import Survey
    from napictl.engine.execute import _write
    from napictl.host.live import LiveHost

    actions = Path("/sys/kernel/irq").glob("*/actions")
    irq = next(int(path.parent.name) for path in actions if "-req." in path.read_text())
    with LiveHost() as host, pytest.raises(Failure, match="kernel manages"):
        _write(Survey(host), [Change("", "disk", "irq-cpus", "", Address(irq=irq), "0", "1")], ())


@pytest.mark.kernels("series", "mainline")
def test_queues_reaches_one_napi_and_its_thread_is_pinned_with_it(virtio_net, tmp_path):
    def rx_napis():
        device = shown(virtio_net)
        napis = {napi["id"]: napi for napi in device["napis"]}
        return [napis[queue["napi"]] for queue in device["queues"] if queue["type"] == "rx"]

    (profile := tmp_path / "p.toml").write_text(
        f'[[device]]\nmatch = {{ pci = "{virtio_net.pci}" }}\nthreaded = "on"\ncpus = "3,2,1,0"\n'
        '[[device.queue]]\nids = "2"\npreset = "suspend20"'
    )
    napictl("apply", profile)
    assert [napi["presets"] for napi in rx_napis()] == [["base"], ["base"], ["suspend20"], ["base"]]
    assert [os.sched_getaffinity(napi["thread_pid"]) for napi in rx_napis()] == [{3}, {2}, {1}, {0}]


@pytest.mark.kernels("series", "mainline")
def test_undoing_channels_restores_the_values_and_cpus_of_lost_queues(virtio_net, tmp_path):
    napictl("pin", virtio_net.name, "--cpus", "3,2,1,0")
    napictl("set", virtio_net.name, "--queues", "3", "--preset", "defer20")
    before, exported = placement(virtio_net), napictl("export", virtio_net.name).out
    (profile := tmp_path / "p.toml").write_text(
        f'[[device]]\nmatch = {{ name = "{virtio_net.name}" }}\nchannels = 2\ncpus = "1"'
    )
    napictl("apply", profile)
    assert [affinity(irq) for irq in rx_irqs(virtio_net)] == ["1", "1"]
    napictl("undo")
    assert (placement(virtio_net), napictl("export", virtio_net.name).out) == (before, exported)
    profile.write_text(exported)
    napictl("reset")
    assert placement(virtio_net) != before
    napictl("apply", profile)
    assert placement(virtio_net) == before


@pytest.mark.kernels("series", "mainline")
def test_doctor_does_not_blame_a_driver_that_keeps_its_values(nic):
    napictl("set", nic.name, "--preset", "defer20")
    assert "settings-not-kept" not in findings(nic.name)
    subprocess.run(["ip", "link", "set", nic.name, "down"], check=True)
    nic.configure()
    nic.wait_ready()
    assert {napi["gro_flush_timeout"] for napi in napis(nic.name)} == {20_000}
