"""Passed-through devices and cpuset partitions in shapes that the lab cannot build."""

import pytest

from tests.support.hosts import SyntheticHost
from tests.support.running import napictl

ADDRESS = "0000:3b:00.1"
PCI = f"/sys/devices/pci0000:00/{ADDRESS}"


def passed_through(driver="vfio-pci"):
    host = SyntheticHost(cpus=16)
    host.symlinks[f"/sys/bus/pci/devices/{ADDRESS}"] = f"../../../devices/pci0000:00/{ADDRESS}"
    host.symlinks[f"{PCI}/driver"] = f"../../../bus/pci/drivers/{driver}"
    return host


def pinned(host, folder, *arguments, expect=0):
    path = host.save(folder)
    result = napictl("pin", *arguments, "--dry-run", "--json", "--from", path, expect=expect)
    return {c["irq"]: c["new"] for c in result.json["changes"] if c["setting"] == "irq-cpus"}


@pytest.mark.parametrize("driver", ["vfio-pci", "mlx5_vfio_pci"])
def test_vectors_go_by_their_number_in_the_guest_and_unused_ones_stay(driver, tmp_path):
    host = passed_through(driver)
    irqs = {n: host.vector(PCI, f"vfio-msix[{n}]({ADDRESS})") for n in (10, 2, 0)}
    host.vector(PCI, "")
    expected = {irqs[0]: "4", irqs[2]: "5", irqs[10]: "6"}
    assert pinned(host, tmp_path, ADDRESS, "--cpus", "4-7") == expected


@pytest.mark.parametrize(("user", "expected"), [(ADDRESS, {16: "4"}), ("0000:5e:00.0", {})])
def test_a_legacy_line_counts_only_while_this_device_uses_it(user, expected, tmp_path):
    host = passed_through()
    host.files |= {f"{PCI}/irq": "16\n", "/sys/kernel/irq/16/actions": f"vfio-intx({user})\n"}
    host.route(16, "0-15")
    assert pinned(host, tmp_path, ADDRESS, "--cpus", "4", expect=int(not expected)) == expected


def test_nested_partitions_join_the_cpus_isolated_at_boot(tmp_path):
    host = SyntheticHost(isolated=[7])
    irqs = host.nic("eth0", queues=2)
    groups = {"rt": ("root", 2), "rt/rx": ("isolated", 3), "bad": ("isolated invalid (why)", 4)}
    for name, (state, cpu) in groups.items():
        host.files[f"/sys/fs/cgroup/{name}/cpuset.cpus.partition"] = f"{state}\n"
        host.files[f"/sys/fs/cgroup/{name}/cpuset.cpus.effective"] = f"{cpu}\n"
    assert pinned(host, tmp_path, "eth0", "--cpus", "isolated") == {irqs[0]: "3", irqs[1]: "7"}
