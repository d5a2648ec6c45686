"""The CPUs of an app's threads."""

import errno
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from napictl.core.changes import Address, Change, Place
from napictl.core.cpuset import read_list
from napictl.core.errors import Failure
from napictl.core.keys import (
    Slot,
)
from napictl.core.model import App, Subject
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import Kind, View

WORKER_CPUS = Setting("worker-cpus", syntax="cpus")
_NOT_KEPT = "its cpuset may lack that CPU, or the server pins its threads itself"
ANY_ONE_CPU = "one"  # in an undo record: what a worker that starts later is given


def thread_slot(thread: int) -> Slot:
    return Slot.thread(thread)


class WorkerCpus(Kind):
    settings = (WORKER_CPUS,)
    applies_to = App
    group = "cpus"
    transient = True
    kept_after_undo = False
    ignored = _NOT_KEPT

    def read(self, view: View, subject: Subject, setting: str) -> Iterable[Place]:
        """Every thread, as one that is busy can't be told for a worker."""
        assert isinstance(subject, App)
        for pid, started, _ in subject.processes:
            for thread in sorted(map(int, view.host.listdir(f"/proc/{pid}/task"))):
                status = view.host.read(f"/proc/{pid}/task/{thread}/status") or ""
                if cpus := re.search(r"^Cpus_allowed_list:\s*(.*)", status, re.M):
                    address = Address(thread=thread, pid=pid, started=started)
                    yield Place(address, (thread_slot(thread),), cpus[1])

    def accepts(self, setting: str, wanted: Value, found: Value) -> bool:
        return str(found).isdigit() if wanted == ANY_ONE_CPU else found == wanted

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        assert address.thread
        with suppress(ProcessLookupError):
            host.set_affinity(address.thread, read_list(values[WORKER_CPUS.name]) or frozenset())

    def label(self, address: Address) -> tuple[str, int]:
        return "thread", address.thread or 0

    def explain(self, error: OSError, change: Change, settings: str) -> Failure:
        failure = super().explain(error, change, settings)
        hints = {errno.EINVAL: _NOT_KEPT, errno.EPERM: "that takes CAP_SYS_NICE"}
        failure.hint = hints.get(error.errno or 0, failure.hint)
        return failure
