"""The JSON that scripts read. Every key here is public; napictl(8) defines them."""

from collections.abc import Iterable
from typing import Any

from napictl.core.changes import Change, Place, Wanted
from napictl.core.cpuset import format_cpus
from napictl.core.keys import (
    AppKey,
    SubjectKey,
)
from napictl.core.model import Device, Irq, Napi, Queue, Stack, Values
from napictl.core.polling import NAPI_SETTINGS
from napictl.core.presets import matching_presets
from napictl.core.settings import Setting
from napictl.kinds.base import Description
from napictl.nic.napis import SYSFS_FILES

Document = dict[str, Any]


def values_document(settings: Iterable[Setting], values: Values) -> Document:
    return {setting.json_key: values.get(setting.name) for setting in settings}


def stack_document(stack: Stack) -> Document:
    return {"name": stack.name, "paths": stack.paths, "dead_ends": stack.dead_ends}


def device_document(device: Device, description: Description) -> Document:
    values, limits, places = description
    document: Document = {
        "name": device.name,
        "ifindex": device.ifindex,
        "driver": device.driver,
        "pci": device.pci,
        "up": device.up,
        "numa_node": device.numa_node,
        **{setting.json_key: value for setting, value in values.items()},
        "idle_reason": device.why_idle.reason if device.why_idle else None,
        "device_wide": values_document(SYSFS_FILES, device.device_wide),
        "napis": [_napi(napi) for napi in device.napis],
        "queues": [_queue(queue, device.irqs.get(queue.irq or 0)) for queue in device.queues],
        "other_irqs": [
            {"irq": irq.number, "names": list(irq.names), **_affinity(irq)}
            for irq in device.other_irqs
        ],
    }
    if limits is not None:
        document["limits"] = {
            setting.json_key: {"max": most, "fixed": fixed}
            for setting, (most, fixed) in limits.items()
        }
    for under, settings in places.items():
        for setting, own in settings.items():
            _add_to_each(document[under], setting, own)
    return document


def _add_to_each(items: list[Document], setting: Setting, places: list[Place]) -> None:
    """To each NAPI or RX queue."""
    values = {place.address.napi or place.address.queue: place.value for place in places}
    for item in items:
        if item.get("type") != "tx":
            item[setting.json_key] = values.get(item["id"])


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


def _subject(key: SubjectKey, name: str) -> Document:
    if isinstance(key, AppKey):
        return {"device": None, "app": name}
    return {"device": name}


def change_document(change: Change) -> Document:
    places = ("queue", "queue_type", "napi", "irq", "pid", "fd", "port")
    details = {key: getattr(change.address, key) for key in places} | {"origin": change.origin}
    details["thread"] = change.address.pid and change.address.thread
    return {
        **_subject(change.subject, change.name),
        **{key: value for key, value in details.items() if value is not None},
        "setting": change.setting,
        "old": change.old,
        "new": change.new,
    }


def override_document(item: Wanted) -> Document:
    return {
        **_subject(item.subject, item.name),
        "kind": "hold" if item.hold else "override",
        "scope": str(item.slot),
        "setting": item.setting,
        "value": item.value,
        "origin": item.origin,
    }
