"""A process's threads: where they may run, which epoll instance they sleep in, and which work."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from napictl.core.changes import grouped
from napictl.core.cpuset import CpuSet
from napictl.core.model import Descriptor
from napictl.host import procfs
from napictl.host.base import Host

_EPOLL_WAITS = ("ep_poll", "do_epoll_wait")  # the first may be inlined into the second


class Thread(NamedTuple):
    """One thread of a process, at one instant."""

    id: int
    cpus: CpuSet
    waits_on: int | None  # a descriptor; None too while the thread is running
    blocked: bool  # asleep, and not in epoll


class Usage(NamedTuple):
    """The CPU time that a thread has used, and how often it has gone to sleep."""

    user_ns: int
    system_ns: int
    sleeps: int


def read_threads(host: Host, pid: int) -> list[Thread]:
    """List a process's threads, with what each is doing at this instant."""
    threads = []
    for tid in sorted(map(int, host.listdir(f"/proc/{pid}/task"))):
        if cpus := procfs.allowed_cpus(host, tid):
            threads.append(Thread(tid, cpus, *_sleep(host, f"/proc/{pid}/task/{tid}")))
    return threads


def _sleep(host: Host, folder: str) -> tuple[int | None, bool]:
    """Return the epoll descriptor in which a thread sleeps, and whether it sleeps elsewhere.

    wchan names the call on every architecture; `syscall` has its first argument.
    """
    call = host.read(f"{folder}/syscall") or ""
    wchan = host.read(f"{folder}/wchan") or "0"
    if not wchan.startswith(_EPOLL_WAITS):
        return None, wchan != "0"
    if call.count(" ") > 2 and call == host.read(f"{folder}/syscall"):
        return int(call.split()[1], 16) & 0xFFFFFFFF, False
    return None, False


def usage(host: Host, pid: int, thread: int) -> Usage | None:
    """Read what one of a process's threads has used; None if it has ended."""
    found = procfs.stat(host, pid, thread)
    sleeps = procfs.status(host, f"{pid}/task/{thread}", "voluntary_ctxt_switches")
    return found and Usage(found.user_ns, found.system_ns, int(sleeps or 0))


def watch_busy(host: Host, pid: int, threads: Sequence[Thread]) -> Callable[[], list[Thread]]:
    """Return a function that lists the threads outside epoll that were awake, or have run since.

    One instant can mislead: a worker may be blocked on a lock while its holder, a helper, runs.
    """

    def used(thread: Thread) -> tuple[int, int, int] | None:
        found = procfs.stat(host, pid, thread.id)
        return found and (found.user_ns, found.system_ns, found.cpu)

    others = [thread for thread in threads if thread.waits_on is None]
    before = {thread: used(thread) for thread in others if thread.blocked}
    return lambda: [t for t in others if not t.blocked or used(t) != before[t]]


def role(host: Host, thread: int) -> str:
    """Return a thread's name without its digits, which threads with the same job share."""
    return re.sub("[0-9]", "", procfs.name(host, thread) or "")


def runners(host: Host, pid: int, instances: Sequence[Descriptor]) -> dict[Descriptor, int]:
    """Find the one thread that runs each of a process's epoll instances, where there is one.

    A thread shows which instance is its own only while it sleeps there.
    """
    threads = read_threads(host, pid)
    if len(threads) == 1:
        return dict.fromkeys(instances, pid)
    if len(instances) == 1:
        # Namesakes may take turns in it, as Go's and Tokio's do. Redis names its helpers apart.
        roles = [role(host, thread.id) for thread in threads]
        threads = [t for t, own in zip(threads, roles, strict=True) if roles.count(own) == 1]
    waiting = grouped(threads, lambda thread: thread.waits_on)
    return {e: waiting[e.fd][0].id for e in instances if len(waiting[e.fd]) == 1}
