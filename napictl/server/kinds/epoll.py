"""The busy-poll parameters of an app's epoll instances."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from napictl.core.changes import Address, Change, Place, Wanted, writes_among
from napictl.core.commands import napictl
from napictl.core.errors import Failure
from napictl.core.keys import ProcessKey, Slot
from napictl.core.model import App, Descriptor, Process, Values
from napictl.core.plan import Plan
from napictl.core.polling import BUDGET, EPOLL_SETTINGS
from napictl.core.settings import Value
from napictl.host.base import Entry, Host
from napictl.kinds.base import HostView
from napictl.kinds.hooks import Inherited
from napictl.server.kinds.scope import AppKind

ONLY_EPOLL = "only epoll can suspend IRQs; io_uring, poll and select cannot"
_UNPRIVILEGED_BUDGET = 64


def values_in(entry: Entry) -> Values:
    """Return the busy-poll parameters in the host's entry for an epoll instance."""
    return {s.name: s.from_kernel(entry.get(s.name)) for s in EPOLL_SETTINGS}


def epoll_slot(holder: Descriptor) -> Slot:
    """Return the slot of the epoll instance behind a descriptor."""
    return Slot.epoll(holder.pid, holder.started, holder.fd)


class EpollValues(Inherited, AppKind):
    """The parameters of each epoll instance."""

    settings = EPOLL_SETTINGS
    stage = 5  # a worker may poll only once it has its queue

    def get(self, view: HostView, app: App, setting: str) -> Iterable[Place]:
        for holders, values in app.epolls:
            slots = tuple(map(epoll_slot, holders))
            started, pid, fd = holders[0]
            yield Place(Address(pid=pid, started=started, fd=fd), slots, values.get(setting))

    def refuse(self, plan: Plan, app: App, asked: list[Wanted]) -> None:
        plan.block(app, f"{app.name} has no epoll instance", ONLY_EPOLL, pending=True)

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        assert address.pid and address.started is not None and address.fd is not None
        numbers = {s.name: s.to_kernel(values[s.name]) for s in EPOLL_SETTINGS if s.name in values}
        try:
            host.set_epoll(address.pid, address.started, address.fd, numbers)
        except PermissionError:
            if numbers.get(BUDGET.name, _UNPRIVILEGED_BUDGET + 1) <= _UNPRIVILEGED_BUDGET:
                raise
            raise Failure(
                f"a {BUDGET.name} above {_UNPRIVILEGED_BUDGET} takes CAP_NET_ADMIN",
                "run napictl as root, or give a smaller budget",
            ) from None

    def inheritance_warning(self, host: Host, records: list[Change]) -> str | None:
        """Warn that a child keeps its parent's instances. Nothing proves which, so none is set."""
        written = writes_among(records)
        if not written or not isinstance(parent := written[0].subject, ProcessKey):
            return None
        message = f"{written[0].name} has exited; a child that it forked keeps its epoll values"
        if child := next(_likely_children(host, parent, written), None):
            message += f", as PID {child} seems to"
        old = {record.setting: record.old for record in written}
        return f"{message}; '{napictl('app set', pid=child or 'PID', **old)}' restores them"


def _likely_children(host: Host, parent: ProcessKey, written: list[Change]) -> Iterator[int]:
    """List the parent's younger namesakes that have the written values on the same descriptor."""
    from napictl.host import procfs

    first = written[0].address
    ours = {record.setting: record.new for record in written if record.address == first}
    for pid in procfs.pids(host):
        # A record keeps only the parent's label, so see whether this name would give the same.
        if (
            str(Process(parent.pid, parent.started, procfs.name(host, pid) or ""))
            != written[0].name
        ):
            continue
        with suppress(Failure):
            for process in host.processes([pid]) or ():
                epolls = (values_in(e) for e in process["epolls"] if e["fd"] == first.fd)
                has_ours = any(ours.items() <= values.items() for values in epolls)
                if has_ours and process["started"] >= first.started:
                    yield pid
