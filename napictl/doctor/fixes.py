"""Helpers for a finding's text: the `set` that fixes it, and the names of queues and programs."""

from collections.abc import Iterable, Sequence

from napictl.core.commands import Command, Option, napictl
from napictl.core.cpuset import format_list
from napictl.core.model import Device, Napi
from napictl.server.model import Worker


def set_napis(device: Device, napis: Sequence[Napi], **options: Option) -> Command:
    """Make a `set` for just these NAPIs, if they aren't all and the kernel can tell them apart."""
    if len(napis) < len(device.napis) and device.kernel.per_napi:
        queues = _queues(device, napis)
        ids = format_list(queues or (napi.id for napi in napis))
        options = {"queues" if queues else "napi": ids, **options}
    return napictl("set", device.name, **options)


def place(device: Device, napis: Sequence[Napi]) -> str:
    """Name these NAPIs of a device for a message, by their queues where they have any."""
    if len(napis) == len(device.napis):
        return "every queue"
    if queues := _queues(device, napis):
        return f"RX queue {format_list(queues)}"
    return f"NAPI {format_list(napi.id for napi in napis)}"


def _queues(device: Device, napis: Sequence[Napi]) -> list[int]:
    """List the RX queues of these NAPIs; none unless each has one."""
    ids = {napi.id for napi in napis}
    queues = [queue for queue in device.rx.values() if queue.napi in ids]
    return [queue.id for queue in queues] if {queue.napi for queue in queues} == ids else []


def names(workers: Iterable[Worker]) -> str:
    """Name the programs of these workers for a message."""
    return ", ".join(dict.fromkeys(worker.program for worker in workers))
