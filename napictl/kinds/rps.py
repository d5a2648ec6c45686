"""RPS and RFS: the CPUs to which an RX queue hands its packets, and the size of its flow table."""

import errno
from collections.abc import Mapping, Sequence
from typing import Any

from napictl.core.changes import Address, Change, Wanted
from napictl.core.cpuset import IdList, format_cpus, format_list, format_mask, read_list
from napictl.core.errors import BadInput, Failure
from napictl.core.keys import EVERY_SLOT, Slot
from napictl.core.model import Device, Queue, Subject
from napictl.core.plan import Job, Plan
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import HostView
from napictl.kinds.cpu_choice import choose_cpus, parse_cpus, pool_of
from napictl.kinds.hooks import StaysOnTunnel
from napictl.kinds.scopes import QueueKind


def _parse_cpus(text: str) -> IdList | str:
    try:
        return parse_cpus(text)
    except BadInput as error:
        raise BadInput(error.message, f"{error.hint}; none turns RPS off") from None


RPS_CPUS = Setting(
    "rps-cpus",
    "CPUs that process each queue's packets.",
    syntax="cpus",
    neutral="",
    parser=_parse_cpus,
    words=("none", "local"),
)
RPS_FLOW_COUNT = Setting(
    "rps-flow-count", "Flows that RFS tracks on each queue.", maximum=2**29, neutral=0
)
_SOCKET_FLOWS = "/proc/sys/net/core/rps_sock_flow_entries"


class Rps(StaysOnTunnel, QueueKind):
    """RPS and RFS. On a tunnel they spread the inner flows, which the NIC cannot see."""

    settings = (RPS_CPUS, RPS_FLOW_COUNT)
    direction = "rx"
    kept_after_undo = False

    def want(self, plan: Plan, view: HostView, jobs: Sequence[Job]) -> None:
        """Add the values; for a queue whose IRQ is on another node, `local` means that node."""
        for rule, subjects in jobs:
            first = len(plan.wanted)
            super().want(plan, view, [(rule, subjects)])
            asked = {(w.subject, w.slot) for w in plan.wanted[first:] if w.setting == RPS_CPUS.name}
            for device in subjects if rule.options.get(RPS_CPUS.name) == "local" else ():
                assert isinstance(device, Device)
                far = (q for q in device.rx.values() if device.node_of(q.irq) != device.numa_node)
                for slot, irq in ((Slot.queue("rx", queue.id), queue.irq) for queue in far):
                    if asked & {(device.key, slot), (device.key, EVERY_SLOT)}:
                        cpus = pool_of(plan, "local", device, irq, view.cpus)
                        plan.want(device, RPS_CPUS.name, slot, format_list(cpus), rule)

    def resolve(
        self, plan: Plan, view: HostView, subject: Subject, setting: str, given: Any
    ) -> Value:
        assert isinstance(subject, Device)
        if setting == RPS_CPUS.name:
            cpus = () if given == "none" else choose_cpus(plan, given, subject, view.cpus)
            return format_list(cpus)
        count: int = given and 1 << (given - 1).bit_length()
        if count != given:
            plan.note(f"{subject.name}: {setting} {given} is rounded to {count}")
        return count

    def get(self, host: Host, device: Device, queue: Queue, setting: str) -> Value | None:
        if setting == RPS_CPUS.name:
            return format_cpus(queue.cpu_map)
        return host.read_int(f"{device.path}/queues/rx-{queue.id}/rps_flow_cnt")

    def refuse(self, plan: Plan, device: Device, asked: list[Wanted]) -> None:
        message = f"{device.name} has no RX queue with {asked[0].setting}"
        plan.block(device, message, "RPS needs an interface, and a kernel with CONFIG_RPS")

    def advise(self, plan: Plan, view: HostView) -> None:
        counts = (w.value for w in plan.wanted if w.setting == RPS_FLOW_COUNT.name)
        if any(counts) and view.host.read_int(_SOCKET_FLOWS) == 0:
            plan.warn(
                f"{RPS_FLOW_COUNT.name} does nothing while the sysctl "
                "net.core.rps_sock_flow_entries is 0; set that in /etc/sysctl.d"
            )

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        for setting, value in values.items():
            file, text = "rps_flow_cnt", str(value)
            if setting == RPS_CPUS.name:
                file, text = "rps_cpus", format_mask(read_list(value) or ())
            host.write(f"queues/rx-{address.queue}/{file}", text, address.ifindex)

    def is_rounding(self, change: Change, found: Value) -> bool:
        """True if only some of the CPUs were kept, as the kernel leaves out isolated ones."""
        kept = change.setting == RPS_CPUS.name and read_list(found)
        return bool(kept and kept < (read_list(change.new) or frozenset()))

    def explain(self, error: OSError, change: Change, settings: Sequence[str]) -> Failure:
        failure = super().explain(error, change, settings)
        if error.errno == errno.EINVAL and RPS_CPUS.name in settings:
            failure.hint = "the kernel keeps RPS off isolated and nohz_full CPUs; name others"
        return failure
