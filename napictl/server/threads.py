"""A process's threads: where they may run, which epoll instance they sleep in, and which work."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from napictl.core.cpuset import CpuSet, read_list
from napictl.core.units import TICK_NS
from napictl.host import procfs
from napictl.host.base import Host
from napictl.host.procfs import status

_EPOLL_WAITS = ("ep_poll", "do_epoll_wait")  # the first may be inlined into the second


class Thread(NamedTuple):
    id: int
    cpus: CpuSet
    waits_on: int | None  # a descriptor; None too while the thread is running
    blocked: bool  # asleep, and not in epoll


class Usage(NamedTuple):
    user_ns: int
    system_ns: int
    cpu: int  # where it last ran


def read_threads(host: Host, pid: int) -> list[Thread]:
    threads = []
    for tid in sorted(map(int, host.listdir(f"/proc/{pid}/task"))):
        if cpus := read_list(status(host, tid, "Cpus_allowed_list")):
            threads.append(Thread(tid, cpus, *_sleep(host, f"/proc/{pid}/task/{tid}")))
    return threads


def _sleep(host: Host, folder: str) -> tuple[int | None, bool]:
    """wchan names the call on every architecture; `syscall` has its first argument."""
    call = host.read(f"{folder}/syscall") or ""
    wchan = host.read(f"{folder}/wchan") or "0"
    if not wchan.startswith(_EPOLL_WAITS):
        return None, wchan != "0"
    if call.count(" ") > 2 and call == host.read(f"{folder}/syscall"):
        return int(call.split()[1], 16) & 0xFFFFFFFF, False
    return None, False


def usage(host: Host, folder: str) -> Usage | None:
    """Of the process or thread with this folder in /proc; None if it has ended."""
    fields = (host.read(f"{folder}/stat") or "").rpartition(") ")[2].split()
    if not fields:
        return None
    return Usage(int(fields[11]) * TICK_NS, int(fields[12]) * TICK_NS, int(fields[36]))


def watch_busy(host: Host, pid: int, threads: Sequence[Thread]) -> Callable[[], list[Thread]]:
    """The function given lists those not caught in epoll that were awake, or have run since.

    One instant can mislead: a worker may be blocked on a lock while its holder, a helper, runs.
    """
    others = {t: f"/proc/{pid}/task/{t.id}" for t in threads if t.waits_on is None}
    before = {thread: usage(host, folder) for thread, folder in others.items() if thread.blocked}
    return lambda: [t for t in others if not t.blocked or usage(host, others[t]) != before[t]]


def watched_sockets(host: Host, pid: int, epoll_fd: int) -> list[int]:
    sockfs = procfs.socket_file_system()
    return [inode for inode, fs in procfs.watched_files(host, pid, epoll_fd) if fs == sockfs]
