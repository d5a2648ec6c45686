"""`top --json`. Every key here is public; napictl(8) defines them."""

from napictl.core.cpuset import format_cpus
from napictl.core.polls import Polls, Waits
from napictl.monitor.activity import Activity, DeviceActivity, QueueActivity
from napictl.render.documents import Document
from napictl.top.watch import TopReport


def report_document(report: TopReport) -> Document:
    """Return one report as `top --json` prints it."""
    activity = report.activity
    return {
        "time": round(report.time, 3),
        "interval_ns": activity.duration_ns,
        "busy_polled_share": _rounded(activity.busy_polled_share),
        "busy_polled_per_second": _rounded(activity.per_second(activity.busy_polled)),
        "pollable_per_second": _rounded(activity.per_second(activity.pollable)),
        "host_interrupts_per_second": _rounded(activity.per_second(activity.host_interrupts)),
        "busy_cpus": _rounded(activity.busy_cpus),
        "cpus": [
            {"id": cpu, "busy_share": _rounded(use.busy), "irq_share": _rounded(use.irq)}
            for cpu, use in activity.cpus.items()
        ],
        "devices": [_device(activity, device) for device in activity.devices],
        "missing": list(report.missing),
        "waits_unknown": report.waits_unknown,
    }


def _device(activity: Activity, counted: DeviceActivity) -> Document:
    return {
        "name": counted.device.name,
        "ifindex": counted.device.ifindex,
        **_rates(activity, counted),
        "other_interrupts_per_second": _rounded(activity.per_second(counted.other_interrupts)),
        "queues": [_queue(activity, queue) for queue in counted.queues],
        "napis": [{"id": napi, **_polls(activity, own)} for napi, own in counted.napis.items()],
    }


def _queue(activity: Activity, counted: QueueActivity) -> Document:
    use = activity.use_of(counted.cpus or ())
    return {
        "type": counted.queue.type,
        "id": counted.queue.id,
        "napi": counted.queue.napi,
        "irq": counted.queue.irq,
        **_rates(activity, counted),
        "effective_cpus": format_cpus(counted.cpus),
        "busy_share": _rounded(use.busy if use else None),
        "irq_share": _rounded(use.irq if use else None),
    }


def _rates(activity: Activity, counted: DeviceActivity | QueueActivity) -> Document:
    return {
        "packets_per_second": _rounded(activity.per_second(counted.packets)),
        "interrupts_per_second": _rounded(activity.per_second(counted.interrupts)),
        "packets_per_interrupt": _rounded(counted.packets_per_interrupt),
        **_polls(activity, counted.polls),
    }


def _polls(activity: Activity, polls: Polls | None) -> Document:
    figures = activity.waits(polls) or [None] * len(Waits._fields)
    return {
        **dict(zip(Waits._fields, map(_rounded, figures), strict=True)),
        "timer_polls_per_second": _rounded(activity.per_second(polls and polls.timer_polls)),
    }


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 6)
