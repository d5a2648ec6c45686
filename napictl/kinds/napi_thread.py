"""The CPUs of a NAPI's kernel thread."""

from collections.abc import Iterable, Mapping

from napictl.core.changes import Address, Change, Place
from napictl.core.cpuset import format_cpus, read_list
from napictl.core.model import Device, Subject
from napictl.core.polling import THREADED
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import Kind, View
from napictl.kinds.queues import napi_places

THREAD_CPUS = Setting("thread-cpus", syntax="cpus")


class ThreadCpus(Kind):
    settings = (THREAD_CPUS,)
    group = "cpus"
    stage = 2  # the threads may not exist before
    kept_after_undo = False

    def read(self, view: View, subject: Subject, setting: str) -> Iterable[Place]:
        assert isinstance(subject, Device)
        for napi, address, slots in napi_places(subject):
            yield Place(address._replace(thread=napi.thread), slots, format_cpus(napi.thread_cpus))

    def wiped_by(self, view: View, subject: Subject, changes: list[Change]) -> list[Address]:
        ending = {c.address.napi for c in changes if (c.setting, c.new) == (THREADED.name, "off")}
        places = view.places(subject, THREAD_CPUS.name) if ending else ()
        return [place.address for place in places if {place.address.napi, None} & ending]

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        assert address.thread
        host.set_affinity(address.thread, read_list(values[THREAD_CPUS.name]) or frozenset())
