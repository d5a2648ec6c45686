"""Guests are what docs/dev/lab.md promises. test_boot.py covers systemd and reboots."""

import os
import platform
import subprocess
import time
from pathlib import Path

import pytest

GUEST = [
    {"kernels": ["6.1", "6.12", "series", "mainline"]},
    {"kernels": ["mainline"], "numa": True, "iommu": True, "append": "isolcpus=3"},
]

ARGUMENTS = Path("/proc/cmdline").read_text().split()


def output(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()


def pci(nic):
    return Path("/sys/bus/pci/devices", nic.pci)


def interrupts(nic):
    vectors = [irq.name for irq in (pci(nic) / "msi_irqs").iterdir()]
    counts = (Path(f"/sys/kernel/irq/{irq}/per_cpu_count").read_text() for irq in vectors)
    return sum(int(count) for line in counts for count in line.split(","))


def test_the_kernel_is_the_one_named(kernel):
    version = tuple(int(part) for part in platform.release().split(".")[:2])
    if kernel == "mainline":
        assert version >= (6, 13)
    else:
        assert version == ((6, 1) if kernel == "6.1" else (6, 12))


def test_traffic_from_outside_raises_msi_interrupts(nic, outside):
    assert Path(f"/sys/class/net/{nic.name}/device/driver").resolve().name == nic.driver
    before = interrupts(nic)
    assert "5 received" in outside.run("ping", "-c5", "-i0.05", "-w20", nic.address).stdout
    assert interrupts(nic) > before


def test_virtio_net_and_vmxnet3_have_four_queues(virtio_net, vmxnet3):
    for nic in (virtio_net, vmxnet3):
        assert len(list(Path(f"/sys/class/net/{nic.name}/queues").glob("rx-*"))) == 4


def test_outside_has_only_the_taps_addresses(outside):
    lines = outside.run("ip", "-4", "-o", "address").stdout.splitlines()
    assert [line.split()[1] for line in lines] == ["lo", "tap1", "tap2", "tap3"]


def test_an_outside_command_ends_at_its_limit_or_when_stopped(outside):
    assert outside.run("sleep", 600, timeout=0.2, check=False).returncode == outside.TIMED_OUT
    with outside.start("ping", "127.0.0.1", timeout=600) as job:
        time.sleep(1)
        assert job.running()
        assert "packets transmitted" in job.stop().stdout
    with pytest.raises(RuntimeError, match="gave 1"):
        outside.run("false")


def test_napictl_is_a_command():
    assert output("napictl", "--help").startswith("Usage: napictl")


def test_no_server_runs_unasked():
    running = set(output("ps", "-e", "-o", "comm=").split())
    assert "python3" in running
    assert not running & {"memcached", "nginx", "irqbalance"}


if "isolcpus=3" in ARGUMENTS:

    def test_the_kernel_takes_extra_arguments():
        assert Path("/sys/devices/system/cpu/isolated").read_text() == "3\n"

    def test_cpus_and_nics_are_on_two_nodes(nic):
        nodes = sorted(Path("/sys/devices/system/node").glob("node[0-9]"))
        assert [(node / "cpulist").read_text() for node in nodes] == ["0-1\n", "2-3\n"]
        assert int((pci(nic) / "numa_node").read_text()) == nic.node

    def test_a_nic_can_go_to_vfio_and_come_back(e1000e):
        subprocess.run(["modprobe", "--quiet", "vfio-pci"])
        group = (pci(e1000e) / "iommu_group").resolve().name

        def bind(driver):
            (pci(e1000e) / "driver/unbind").write_text(e1000e.pci)
            (pci(e1000e) / "driver_override").write_text(f"{driver}\n")
            Path("/sys/bus/pci/drivers_probe").write_text(e1000e.pci)

        bind("vfio-pci")
        try:
            os.close(os.open(f"/dev/vfio/{group}", os.O_RDWR))
        finally:
            bind("")
        e1000e.configure()
        e1000e.wait_ready()
