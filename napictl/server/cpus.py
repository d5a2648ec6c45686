"""One CPU for each worker and its queue."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from napictl.core.cpuset import CpuSet, format_list, read_list
from napictl.core.errors import Failure
from napictl.core.model import App, Device
from napictl.core.plan import Plan
from napictl.core.units import counted
from napictl.host import procfs
from napictl.host.base import Host
from napictl.kinds.base import HostView
from napictl.kinds.cpu_choice import parse_cpus, pool_of
from napictl.server.advice import CannotSteer
from napictl.server.kinds.worker_cpus import WORKER_CPUS


class CpuRequest(NamedTuple):
    """A worker, and the vector that its CPU should be near."""

    device: Device
    irq: int | None
    thread: int | None


def assign_cpus(
    plan: Plan,
    survey: HostView,
    app: App,
    choice: str,
    requests: Sequence[CpuRequest],
    busy: Counter[int],
) -> list[int]:
    """Choose a CPU for each request, as `--cpus` says.

    `busy` counts the other apps' workers on each CPU, and gets these added.
    """
    cpus, parsed = survey.cpus, parse_cpus(choice)
    masks = {
        place.address.thread: read_list(place.value) or frozenset()
        for place in survey.places(app, WORKER_CPUS.name)
    }
    pools = [pool_of(plan, parsed, device, irq, cpus) for device, irq, _ in requests]
    own = [masks.get(request.thread, frozenset()) for request in requests]
    spare: list[int] = []
    if parsed != "local":
        _require_in_cpuset(survey.host, app, set().union(*pools))
    elif all(len(mask) == 1 for mask in own) and len(set(own)) == len(own):
        busy.update(kept := [min(mask) for mask in own])
        return kept  # by the server itself, or by us
    else:
        # What any of its threads may use reflects both its cpuset and CPUAffinity=.
        allowed = frozenset[int]().union(*masks.values()) & (cpus.online or frozenset())
        if not allowed:
            raise Failure(f"the threads of {app.name} have just ended", "run the command again")
        pools = [tuple(cpu for cpu in pool if cpu in allowed) for pool in pools]
        spare = sorted(allowed - cpus.reserved or allowed)
        spare.sort(key=lambda cpu: cpus.sibling_rank.get(cpu, 0))
    chosen: list[int] = []
    for pool in pools:  # a distant CPU does less harm than a shared one
        chosen.append(min([*pool, *spare], key=busy.__getitem__))
        busy[chosen[-1]] += 1
    if far := format_list(cpu for cpu, pool in zip(chosen, pools, strict=True) if cpu not in pool):
        plan.warn(f"{app.name}: too few of its CPUs are local to the NIC, so it also gets {far}")
    if len(set(chosen)) < len(chosen):
        plan.warn(
            f"{app.name}: {len(chosen)} workers share {counted(len(set(chosen)), 'CPU')}, and one "
            "that waits for its turn leaves its queue unpolled; give it more, or fewer workers"
        )
    return chosen


def _require_in_cpuset(host: Host, app: App, cpus: set[int]) -> None:
    for process in app.processes:
        if (allowed := _cpuset(host, process.pid)) and cpus - allowed:
            raise CannotSteer(
                f"the cpuset of {app.name} lacks CPU {format_list(cpus - allowed)}",
                f"choose among {format_list(allowed)}, or widen its AllowedCPUs=",
            )


def _cpuset(host: Host, pid: int) -> CpuSet | None:
    """Return the CPUs of a process's nearest cgroup that has a cpuset."""
    paths = dict(procfs.cgroups(host, pid))
    for controllers, file in (
        (("cpuset",), "/sys/fs/cgroup/cpuset{}/cpuset.effective_cpus"),
        ((), "/sys/fs/cgroup{}/cpuset.cpus.effective"),
    ):
        if path := paths.get(controllers):
            while not (cpus := read_list(host.read(file.format(path)))) and path != "/":
                path = posixpath.dirname(path)
            return cpus
    return None
