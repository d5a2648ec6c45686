"""The JSON that scripts read. Every key here is public; napictl(8) defines them."""

from collections.abc import Sequence
from typing import Any

from napictl.changes import Change, Wish
from napictl.cpuset import format_cpus
from napictl.discover.survey import APP_KEYS
from napictl.model import Device, Irq, Napi, Queue, Stack, Values
from napictl.presets import matching_presets
from napictl.settings import NAPI_SETTINGS, Setting

Document = dict[str, Any]


def values_document(settings: Sequence[Setting], values: Values) -> Document:
    return {setting.json_key: values.get(setting.name) for setting in settings}


def stack_document(stack: Stack) -> Document:
    return {"name": stack.name, "paths": stack.paths, "dead_ends": stack.dead_ends}


def device_document(device: Device) -> Document:
    in_sysfs = [setting for setting in NAPI_SETTINGS if setting.sysfs_file]
    return {
        "name": device.name,
        "ifindex": device.ifindex,
        "driver": device.driver,
        "pci": device.pci,
        "up": device.up,
        "numa_node": device.numa_node,
        "channels": device.channels.current if device.channels else None,
        "idle_reason": device.why_idle.reason if device.why_idle else None,
        "device_wide": values_document(in_sysfs, device.device_wide),
        "napis": [_napi(napi) for napi in device.napis],
        "queues": [_queue(queue, device.irqs.get(queue.irq or 0)) for queue in device.queues],
        "other_irqs": [
            {"irq": irq.number, "names": list(irq.names), **_affinity(irq)}
            for irq in device.other_irqs
        ],
    }


def _napi(napi: Napi) -> Document:
    return {
        "id": napi.id,
        "irq": napi.irq,
        **values_document(NAPI_SETTINGS, napi.values),
        "presets": matching_presets(napi.values),
        "thread_pid": napi.thread,
        "thread_cpus": format_cpus(napi.thread_cpus),
    }


def _queue(queue: Queue, irq: Irq | None) -> Document:
    return {
        "type": queue.type,
        "id": queue.id,
        "napi": queue.napi,
        "irq": queue.irq,
        "irq_source": queue.irq_source,
        **_affinity(irq),
        "rps_cpus" if queue.type == "rx" else "xps_cpus": format_cpus(queue.steering),
    }


def _affinity(irq: Irq | None) -> Document:
    return {
        "cpus": format_cpus(irq.cpus) if irq else None,
        "effective_cpus": format_cpus(irq.effective_cpus) if irq else None,
    }


def _subject(key: str, name: str) -> Document:
    if key.startswith(APP_KEYS):
        return {"device": None, "app": name}
    return {"device": name}


def change_document(change: Change) -> Document:
    places = ("queue", "queue_type", "napi", "irq", "pid", "fd")
    details = {key: getattr(change.target, key) for key in places} | {"origin": change.origin}
    return {
        **_subject(change.subject, change.name),
        **{key: value for key, value in details.items() if value is not None},
        "setting": change.setting,
        "old": change.old,
        "new": change.new,
    }


def wish_document(wish: Wish) -> Document:
    return {
        **_subject(wish.subject, wish.name),
        "kind": wish.rank.name.lower(),
        "scope": wish.slot,
        "setting": wish.setting,
        "value": wish.value,
        "origin": wish.origin,
    }
