"""The settings of a NAPI's kernel thread: their base class, and the thread's CPUs."""

from collections.abc import Iterable, Mapping

from napictl.core.changes import Address, Change, Place
from napictl.core.cpuset import format_cpus, read_list
from napictl.core.model import Device, Napi, Subject
from napictl.core.polling import THREADED
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import HostView
from napictl.kinds.queues import napi_places
from napictl.kinds.scopes import NapiKind

THREAD_CPUS = Setting("thread-cpus", syntax="cpus")


class ThreadKind(NapiKind):
    """A setting that only a threaded NAPI has, and that ends with its thread."""

    stage = 2  # the threads may not exist before
    kept_after_undo = False

    def read(self, view: HostView, subject: Subject, setting: str) -> Iterable[Place]:
        assert isinstance(subject, Device)
        for napi, address, slots in napi_places(subject):
            if napi.thread:
                value = self.get(view.host, subject, napi, setting)
                yield Place(address._replace(thread=napi.thread), slots, value)

    def wiped_by(self, view: HostView, subject: Subject, changes: list[Change]) -> list[Address]:
        ending = {c.address.napi for c in changes if (c.setting, c.new) == (THREADED.name, "off")}
        places = view.places(subject, self.settings[0].name) if ending else ()
        return [place.address for place in places if {place.address.napi, None} & ending]


class ThreadCpus(ThreadKind):
    """The affinity of a NAPI's thread. `pin` and a profile's `cpus` set it."""

    settings = (THREAD_CPUS,)
    options = ()
    group = "cpus"

    def get(self, host: Host, device: Device, napi: Napi, setting: str) -> Value | None:
        return format_cpus(napi.thread_cpus)

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        assert address.thread
        host.set_affinity(address.thread, read_list(values[THREAD_CPUS.name]) or frozenset())
