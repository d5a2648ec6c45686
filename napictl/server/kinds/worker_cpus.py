"""The CPUs of an app's threads."""

import errno
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from napictl.core.changes import Address, Change, Place
from napictl.core.cpuset import format_cpus, read_list
from napictl.core.errors import Failure
from napictl.core.keys import Slot
from napictl.core.model import App
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import HostView
from napictl.server.kinds.scope import AppKind

WORKER_CPUS = Setting("worker-cpus", syntax="cpus")
_NOT_KEPT = "its cpuset may lack that CPU, or the server pins its threads itself"
ANY_ONE_CPU = "one"  # in an undo record: what a worker that starts later is given


class WorkerCpus(AppKind):
    """The affinity of each thread. It is derived from an app's `cpus`."""

    settings = (WORKER_CPUS,)
    options = ()
    group = "cpus"
    kept_after_undo = False
    ignored_hint = _NOT_KEPT

    def get(self, view: HostView, app: App, setting: str) -> Iterable[Place]:
        """List every thread, since a worker that is busy cannot be told from the others."""
        from napictl.host import procfs

        for pid, started, _ in app.processes:
            for thread in sorted(map(int, view.host.listdir(f"/proc/{pid}/task"))):
                address = Address(thread=thread, pid=pid, started=started)
                cpus = procfs.allowed_cpus(view.host, thread)
                yield Place(address, (Slot.thread(thread),), format_cpus(cpus))

    def accepts(self, setting: str, wanted: Value, found: Value) -> bool:
        return str(found).isdigit() if wanted == ANY_ONE_CPU else found == wanted

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        assert address.thread
        with suppress(ProcessLookupError):
            host.set_affinity(address.thread, read_list(values[WORKER_CPUS.name]) or frozenset())

    def label(self, address: Address) -> tuple[str, int]:
        return "thread", address.thread or 0

    def explain(self, error: OSError, change: Change, settings: Sequence[str]) -> Failure:
        failure = super().explain(error, change, settings)
        hints = {errno.EINVAL: _NOT_KEPT, errno.EPERM: "that takes CAP_SYS_NICE"}
        failure.hint = hints.get(error.errno or 0, failure.hint)
        return failure
