"""Spelling the commands that fix, and the places that findings name."""

from collections.abc import Iterable, Mapping, Sequence

from napictl.core.commands import (
    Chain,
    Command,
    Option,
    chain,
    napictl,
    selector,
)
from napictl.core.cpuset import format_list
from napictl.core.model import Device, Napi
from napictl.server.arrivals import Arrival

SUSPEND_PRESET = "suspend20"


def set_napis(device: Device, napis: Sequence[Napi], **options: Option) -> Command:
    """Make a `set` for just these NAPIs, if they aren't all and the kernel can tell them apart."""
    if len(napis) < len(device.napis) and device.kernel.per_napi:
        queues = _queues(device, napis)
        ids = format_list(queues or (napi.id for napi in napis))
        options = {"queues" if queues else "napi": ids, **options}
    return napictl("set", device.name, **options)


def place(device: Device, napis: Sequence[Napi]) -> str:
    if len(napis) == len(device.napis):
        return "every queue"
    if queues := _queues(device, napis):
        return f"RX queue {format_list(queues)}"
    return f"NAPI {format_list(napi.id for napi in napis)}"


def _queues(device: Device, napis: Sequence[Napi]) -> list[int]:
    """The RX queues of these NAPIs; none unless each has one."""
    ids = {napi.id for napi in napis}
    queues = [queue for queue in device.rx.values() if queue.napi in ids]
    return [queue.id for queue in queues] if {queue.napi for queue in queues} == ids else []


def names(arrivals: Iterable[Arrival]) -> str:
    return ", ".join(dict.fromkeys(arrival.app.name for arrival in arrivals))


def advice(arrivals: Sequence[Arrival], by_server: Mapping[str, str], otherwise: str) -> str:
    """What suits this server, which its process's name tells."""
    known = (by_server.get(p.name) for arrival in arrivals for p in arrival.app.processes)
    return next(filter(None, known), otherwise)


def plain_deferral(devices: Iterable[Device], arrivals: Iterable[Arrival]) -> Chain:
    programs = (napictl("app set", **selector(a.app.key), preset="defer20") for a in arrivals)
    return chain([*(napictl("set", d.name, preset="defer20") for d in devices), *programs])
