"""Every kind of setting. The engine, the daemon, profiles and the renderers know only this list."""

from napictl.core.errors import Failure
from napictl.core.model import App, Device
from napictl.core.settings import Setting
from napictl.kinds import (
    channels,
    coalescing,
    features,
    irq,
    napi,
    napi_thread,
    ntuple,
    pinning,
    ports,
    rings,
    rps,
    rss,
    rss_fields,
    thread_priority,
    xps,
)
from napictl.kinds.base import Input, Kind
from napictl.server.kinds import epoll, guard, placement, steering, worker_cpus

# Within a stage, those that reset a NIC are written in this order.
KINDS: list[Kind] = [
    channels.Channels(),
    rings.Rings(),
    features.Features(),
    coalescing.Coalescing(),
    napi.NapiValues(),
    epoll.EpollValues(),
    guard.GuardSwitch(),
    placement.Placement(),
    steering.Steering(),
    worker_cpus.WorkerCpus(),
    irq.IrqCpus(),
    xps.XpsCpus(),
    rps.Rps(),
    napi_thread.ThreadCpus(),
    thread_priority.ThreadPriority(),
    rss_fields.RssUdpPorts(),
    ntuple.Ntuple(),
    rss.RssQueues(),
    ports.Ports(),
]
# These have no settings of their own, and feed several kinds.
FRONT_ENDS: list[Input] = [pinning.Pinning()]


def inputs() -> list[Input]:
    return [*KINDS, *FRONT_ENDS]


def options(subject: type[Device] | type[App], front_ends: bool = True) -> list[Setting]:
    sources = inputs() if front_ends else KINDS
    return [s for source in sources if source.applies_to is subject for s in source.options]


_claims: dict[str, tuple[Kind, Setting]] = {}


def _claim(name: str) -> tuple[Kind, Setting]:
    if name not in _claims:
        _claims.update({s.name: (kind, s) for kind in KINDS for s in kind.settings})
    if name not in _claims:
        raise unclaimed(name)
    return _claims[name]


def unclaimed(name: str) -> Failure:
    return Failure(f"this napictl has no setting {name}", "use the napictl that stored it")


def kind_of(name: str) -> Kind:
    return _claim(name)[0]


def setting_of(name: str) -> Setting:
    return _claim(name)[1]
