"""A process's threads: where they may run, and which epoll instance they sleep in."""

import os
from contextlib import suppress
from typing import NamedTuple

from napictl.cpuset import CpuSet
from napictl.host.processes import read_file

_EPOLL_WAITS = ("ep_poll", "do_epoll_wait")  # the first may be inlined into the second


class Thread(NamedTuple):
    id: int
    cpus: CpuSet
    waits_on: int | None  # a descriptor; None too while the thread is running


def read_threads(pid: int) -> list[Thread]:
    threads = []
    with suppress(OSError):
        for tid in sorted(map(int, os.listdir(f"/proc/{pid}/task"))):
            with suppress(ProcessLookupError):
                cpus = frozenset(os.sched_getaffinity(tid))
                threads.append(Thread(tid, cpus, _waits_on(f"/proc/{pid}/task/{tid}")))
    return threads


def _waits_on(folder: str) -> int | None:
    """wchan names the call on every architecture; `syscall` has its first argument."""
    call = read_file(f"{folder}/syscall")
    waiting = read_file(f"{folder}/wchan").startswith(_EPOLL_WAITS)
    if waiting and call.count(" ") > 2 and call == read_file(f"{folder}/syscall"):
        return int(call.split()[1], 16) & 0xFFFFFFFF
    return None
