"""The JSON that scripts read. Every key here is public; napictl(8) defines them."""

from collections.abc import Iterable
from typing import Any

from napictl.core.changes import Change, Place, Wanted
from napictl.core.cpuset import format_cpus
from napictl.core.keys import AppKey, SubjectKey
from napictl.core.model import Device, Irq, Napi, Queue, Stack, Values
from napictl.core.polling import NAPI_SETTINGS
from napictl.core.presets import matching_presets
from napictl.core.settings import Setting
from napictl.kinds.base import Description, Part
from napictl.nic.napis import SYSFS_FILES

Document = dict[str, Any]


def values_document(settings: Iterable[Setting], values: Values) -> Document:
    """Return these settings' values under their JSON keys."""
    return {setting.json_key: values.get(setting.name) for setting in settings}


def stack_document(stack: Stack) -> Document:
    """Return the JSON for a stacked device."""
    return {"name": stack.name, "paths": stack.paths, "dead_ends": stack.dead_ends}


def device_document(device: Device, description: Description) -> Document:
    """Return the JSON that `show` gives for a device."""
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
    for part, settings in places.items():
        for setting, own in settings.items():
            _add_to_each(document, part, setting, own)
    return document


def _add_to_each(device: Document, part: Part, setting: Setting, places: list[Place]) -> None:
    """Add a setting's value to each of a device's NAPIs, RX queues or TX queues."""
    if part == "napi":
        items, values = device["napis"], {place.address.napi: place.value for place in places}
    else:
        items = [queue for queue in device["queues"] if queue["type"] == part]
        values = {place.address.queue: place.value for place in places}
    for item in items:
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
        "rps_cpus" if queue.type == "rx" else "xps_cpus": format_cpus(queue.cpu_map),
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
    """Return the JSON for one change."""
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
    """Return the JSON for one override or hold."""
    return {
        **_subject(item.subject, item.name),
        "kind": "hold" if item.hold else "override",
        "scope": str(item.slot),
        "setting": item.setting,
        "value": item.value,
        "origin": item.origin,
    }
