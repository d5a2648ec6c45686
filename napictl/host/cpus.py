"""CPUs: which are online, isolated, siblings or on one NUMA node."""

from napictl.core.cpuset import CpuSet, read_list
from napictl.core.model import Cpus
from napictl.host.base import Host
from napictl.host.irqs import numbers_in

_CPU = "/sys/devices/system/cpu"
_NODE = "/sys/devices/system/node"
_CGROUP_ROOTS = ("/sys/fs/cgroup", "/sys/fs/cgroup/unified")
_NONE: CpuSet = frozenset()


def read_cpus(host: Host) -> Cpus:
    """Read the host's CPUs: their state, NUMA nodes and hyperthreads."""
    online = read_list(host.read(f"{_CPU}/online")) or None
    possible = read_list(host.read(f"{_CPU}/possible"))
    isolated = read_list(host.read(f"{_CPU}/isolated")) or _NONE
    isolated = isolated.union(*(_isolated_partitions(host, root) for root in _CGROUP_ROOTS))
    return Cpus(
        online=online,
        last=max(possible or online or {0}),
        isolated=isolated,
        reserved=isolated | (read_list(host.read(f"{_CPU}/nohz_full")) or _NONE),
        nodes={
            node: read_list(host.read(f"{_NODE}/node{node}/cpulist")) or _NONE
            for node in numbers_in(host, _NODE, "node")
        },
        sibling_rank={cpu: _sibling_rank(host, cpu, online or _NONE) for cpu in online or ()},
    )


def _sibling_rank(host: Host, cpu: int, online: CpuSet) -> int:
    """Return a CPU's place among the online hyperthreads of its core, from 0."""
    siblings = read_list(host.read(f"{_CPU}/cpu{cpu}/topology/thread_siblings_list")) or _NONE
    return sum(sibling < cpu for sibling in siblings & online)


def _isolated_partitions(host: Host, root: str) -> CpuSet:
    """Return the CPUs in the isolated cpuset partitions under a cgroup root."""
    listed = read_list(host.read(f"{root}/cpuset.cpus.isolated"))
    if listed is not None:
        return listed
    # Kernels without that file allow a partition only directly below another one.
    found, partitions = _NONE, [root]
    while partitions:
        parent = partitions.pop()
        for child in (f"{parent}/{name}" for name in host.listdir(parent)):
            state = (host.read(f"{child}/cpuset.cpus.partition") or "").strip()
            if state == "isolated":
                found |= read_list(host.read(f"{child}/cpuset.cpus.effective")) or _NONE
            if state in ("root", "isolated") and child.count("/") < 64:
                partitions.append(child)
    return found
