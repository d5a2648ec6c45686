"""The busy-poll parameters of an app's epoll instances."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from napictl.core.changes import Address, Change, Place, Wanted, writes_among
from napictl.core.errors import Failure
from napictl.core.keys import (
    ProcessKey,
    Slot,
)
from napictl.core.model import App, Descriptor, Epoll, Subject, Values
from napictl.core.plan import Plan
from napictl.core.polling import BUDGET, EPOLL_SETTINGS, PREFER, USECS
from napictl.core.settings import Value
from napictl.host.base import Entry, Host
from napictl.kinds.base import Kind, View

ONLY_EPOLL = "only epoll can suspend IRQs; io_uring, poll and select cannot"
_UNPRIVILEGED_BUDGET = 64


def values_in(entry: Entry) -> Values:
    return {s.name: s.from_kernel(entry.get(s.name)) for s in EPOLL_SETTINGS}


def epoll_slot(holder: Descriptor) -> Slot:
    return Slot.epoll(holder.pid, holder.started, holder.fd)


def busy_polls(epoll: Epoll) -> bool:
    return epoll.values[PREFER.name] == "on" or bool(epoll.values[USECS.name])


class EpollValues(Kind):
    settings = options = EPOLL_SETTINGS
    applies_to = App
    group = "epoll"
    stage = 5  # a worker may poll only once it has its queue
    transient = True

    def read(self, view: View, subject: Subject, setting: str) -> Iterable[Place]:
        assert isinstance(subject, App)
        for holders, values in subject.epolls:
            slots = tuple(map(epoll_slot, holders))
            started, pid, fd = holders[0]
            yield Place(Address(pid=pid, started=started, fd=fd), slots, values.get(setting))

    def check(self, plan: Plan, subject: Subject, asked: list[Wanted], places: list[Place]) -> None:
        assert isinstance(subject, App)
        if subject.unknown:  # still pending, as it may be installed later
            plan.warn("; ".join(subject.unknown))
        if not subject.processes:
            plan.block(subject, f"{subject.name} is not running", "start it first", pending=True)
        elif not subject.epolls:
            plan.block(subject, f"{subject.name} has no epoll instance", ONLY_EPOLL, pending=True)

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

    def survivors(self, host: Host, records: list[Change]) -> str | None:
        """A child inherits its parent's instances. Nothing proves that it has, so only say so."""
        written = writes_among(records)
        if not written or not isinstance(written[0].subject, ProcessKey):
            return None
        message = f"{written[0].name} has exited; a child that it forked keeps its epoll values"
        old = {record.setting: record.old for record in written}
        restore = " ".join(f"--{name} {value}" for name, value in old.items())
        pid = next(iter(_likely_heirs(host, written)), "PID")
        if isinstance(pid, int):
            message += f", as PID {pid} seems to"
        return f"{message}; 'napictl app set --pid {pid} {restore}' restores them"

    def label(self, address: Address) -> tuple[str, int]:
        return "PID", address.pid or 0


def _likely_heirs(host: Host, written: list[Change]) -> Iterable[int]:
    """Younger namesakes that have the written values on the same descriptor."""
    name, first = written[0].name.rpartition(" (PID ")[0], written[0].address
    ours = {record.setting: record.new for record in written if record.address == first}
    for pid in filter(str.isdigit, host.listdir("/proc")):
        if host.read(f"/proc/{pid}/comm") == f"{name}\n":
            with suppress(Failure):
                for process in host.processes([int(pid)]) or ():
                    epolls = (values_in(e) for e in process["epolls"] if e["fd"] == first.fd)
                    has_ours = any(ours.items() <= values.items() for values in epolls)
                    if has_ours and process["started"] >= first.started:
                        yield int(pid)
