from tests.support.running import napictl
from tests.vm.irqs import affinity, shown, undo_all

GUEST = {"kernels": ["mainline"], "numa": True, "iommu": True, "append": "isolcpus=3"}

# Node 0 has CPUs 0 and 1; node 1 has 2 and the isolated 3.
ELIGIBLE = {0: {"0", "1"}, 1: {"2"}}


def test_local_is_the_nics_own_node(nic):
    try:
        napictl("pin", nic.name, "--cpus", "local")
        device = shown(nic)
        assert device["numa_node"] == nic.node
        assert {affinity(queue["irq"]) for queue in device["queues"]} <= ELIGIBLE[nic.node]
    finally:
        undo_all()
