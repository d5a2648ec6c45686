"""Each worker's queue and CPU, from the guest's own files and its sockets' own word."""

import os
from contextlib import contextmanager
from pathlib import Path

from tests.support import rawnetlink
from tests.support.running import eventually
from tests.support.steered import connections
from tests.vm.irqs import affinity, vectors

# Emulation is slow, so the deferral is ten times the usual.
PRESET = ("--preset", "suspend200")


@contextmanager
def clients(server, nic, outside, count=48, pause=0.2):
    ask = ("tests/support/asker.py", "ask", server.protocol, nic.address, "200", count, pause)
    with outside.start("python3", "-I", "-S", *map(str, ask), timeout=210) as running:
        eventually(lambda: connections() >= count)
        yield
        running.stop()
    eventually(lambda: not connections())


def _thread(pid, epoll):
    """The one that sleeps in this instance."""
    calls = {int(task.name): task / "syscall" for task in Path(f"/proc/{pid}/task").iterdir()}
    waits = (["232", hex(epoll)], ["281", hex(epoll)])  # epoll_wait and epoll_pwait
    return next((tid for tid, call in calls.items() if call.read_text().split()[:2] in waits), None)


def seats(server, nic):
    """For each worker with connections: its RX queues, their IRQs' CPUs, and its own CPUs."""
    queue_of = {q["napi_id"]: q["id"] for q in rawnetlink.queues(nic.name) if q["type"] == 0}
    irq_of = {name.partition("-")[2]: irq for name, irq in vectors(nic).items()}
    found = []
    for (pid, epoll), napis in server.feeds().items():
        queues = sorted(queue_of[napi] for napi in napis)
        own = os.sched_getaffinity(eventually(lambda: _thread(pid, epoll)))  # noqa: B023
        irqs = [affinity(irq_of[f"input.{queue}"]) for queue in queues]
        found.append((queues, irqs, sorted(map(str, own))))
    return sorted(found)


def one_each(workers):
    return [([n], [str(n)], [str(n)]) for n in range(workers)]
