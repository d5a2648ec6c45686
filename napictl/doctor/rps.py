"""Checks that nothing passes a polled queue's packets to other CPUs."""

from collections.abc import Iterator

from napictl.core.commands import Command, napictl
from napictl.core.cpuset import format_list
from napictl.core.model import Device
from napictl.core.polling import THREADED
from napictl.doctor.facts import Facts
from napictl.doctor.finding import Finding


def rps_and_rfs(facts: Facts) -> Iterator[Finding]:
    """Report RPS and RFS on queues that are busy polled or can be suspended."""
    for device in facts.devices:
        polled = _polled_queues(facts, device)
        if queues := [queue for queue in polled if device.rx[queue].cpu_map]:
            yield Finding("rps-on-polled-queue", "warning", *_report("RPS", device, queues))
        if queues := [queue for queue in polled if queue in facts.rfs_queues.get(device.key, ())]:
            yield Finding("rfs-on-polled-queue", "warning", *_report("RFS", device, queues))


def _polled_queues(facts: Facts, device: Device) -> list[int]:
    polled = {napi for worker in facts.workers if facts.polls(worker) for napi in worker.napis}
    ids: set[int | None] = {
        napi.id
        for napi in device.napis
        if napi.id in polled
        or napi.suspend_timeout
        or napi.values.get(THREADED.name) == "busy-poll"
    }
    if ids and len(ids) == len(device.napis):  # then so is a queue whose NAPI is unknown
        ids.add(None)
    return [queue.id for queue in device.rx.values() if queue.napi in ids]


def _report(steering: str, device: Device, queues: list[int]) -> tuple[str, str, Command]:
    only = format_list(queues) if len(queues) < len(device.rx) else None
    return (
        device.name,
        f"{steering} hands the packets of RX queue {format_list(queues)} to other CPUs, so a busy "
        "poll returns before they have reached their sockets",
        napictl("set", device.name, queues=only, rps_cpus="none", rps_flow_count=0),
    )
