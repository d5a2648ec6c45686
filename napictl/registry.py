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
from napictl.kinds.base import Kind, OptionHandler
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
FRONT_ENDS: list[OptionHandler] = [pinning.Pinning()]

_BY_NAME = {setting.name: (kind, setting) for kind in KINDS for setting in kind.settings}


def inputs() -> list[OptionHandler]:
    """List all that takes options or profile keys."""
    return [*KINDS, *FRONT_ENDS]


def options(subject: type[Device] | type[App], front_ends: bool = True) -> list[Setting]:
    """List the options, which are also the profile keys, of a device or of an app."""
    handlers = inputs() if front_ends else KINDS
    return [s for handler in handlers if handler.applies_to is subject for s in handler.options]


def kind_of(name: str) -> Kind:
    """Return the kind that has a setting. Raises Failure if none has."""
    return _find(name)[0]


def setting_of(name: str) -> Setting:
    """Return a setting's declaration. Raises Failure if there is none."""
    return _find(name)[1]


def _find(name: str) -> tuple[Kind, Setting]:
    if name not in _BY_NAME:
        raise unknown_setting(name)
    return _BY_NAME[name]


def unknown_setting(name: str) -> Failure:
    """Make the error for a setting that another version of napictl has stored."""
    return Failure(f"this napictl has no setting {name}", "use the napictl that stored it")
