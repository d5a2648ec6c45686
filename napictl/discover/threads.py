"""A process's threads: where they may run, and which epoll instance they sleep in."""

from typing import NamedTuple

from napictl.cpuset import CpuSet, read_list
from napictl.discover.apps import status
from napictl.host.base import Host

_EPOLL_WAITS = ("ep_poll", "do_epoll_wait")  # the first may be inlined into the second


class Thread(NamedTuple):
    id: int
    cpus: CpuSet
    waits_on: int | None  # a descriptor; None too while the thread is running


def read_threads(host: Host, pid: int) -> list[Thread]:
    threads = []
    for tid in sorted(map(int, host.listdir(f"/proc/{pid}/task"))):
        if cpus := read_list(status(host, tid, "Cpus_allowed_list")):
            threads.append(Thread(tid, cpus, _waits_on(host, f"/proc/{pid}/task/{tid}")))
    return threads


def _waits_on(host: Host, folder: str) -> int | None:
    """wchan names the call on every architecture; `syscall` has its first argument."""
    call = host.read(f"{folder}/syscall") or ""
    waiting = (host.read(f"{folder}/wchan") or "").startswith(_EPOLL_WAITS)
    if waiting and call.count(" ") > 2 and call == host.read(f"{folder}/syscall"):
        return int(call.split()[1], 16) & 0xFFFFFFFF
    return None
