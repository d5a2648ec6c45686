"""`metrics`: Prometheus's text format. Every name is public; docs/monitoring.md lists them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from napictl import __version__
from napictl.core.changes import grouped
from napictl.core.cpuset import format_cpus, format_list
from napictl.core.model import Device, Queue, Values
from napictl.core.plan import Plan
from napictl.core.polling import NAPI_SETTINGS
from napictl.core.polls import Waits
from napictl.core.settings import Setting
from napictl.core.units import SECOND
from napictl.engine.drift import Drift
from napictl.monitor.counters import Sample
from napictl.render.documents import Document
from napictl.state.daemon import DaemonStatus


def _setting_metric(setting: Setting) -> str:
    return setting.identifier + "_seconds" * setting.is_duration


def _setting_help(setting: Setting) -> str:
    choices = "".join(f"; {number} is {choice}" for number, choice in enumerate(setting.choices))
    return f"The value of {setting.name} in force{choices}."


# Each metric's help text, by its name without PREFIX.
METRICS = {
    "info": "The version of napictl.",
    "device_info": "A device that has a NAPI.",
    "irq_info": "The CPUs that an IRQ may go to, and those that it does.",
    **{_setting_metric(setting): _setting_help(setting) for setting in NAPI_SETTINGS},
    "device_packets_total": "Packets that a device received, as its driver counts them.",
    "queue_packets_total": "Packets that an RX queue received.",
    "interrupts_total": "How often an IRQ fired.",
    "busy_polled_packets_total": "Packets that programs polled, in the whole network namespace.",
    "mean_wait_seconds": "How long a suspended queue's packets can have waited, on average.",
    "p99_wait_seconds": "The wait that 99% of a suspended queue's packets stayed within.",
    "longest_wait_seconds": "A suspended queue's longest wait, an ongoing one included.",
    "ongoing_wait_seconds": "For how long a suspended queue has now been masked and unpolled.",
    "busy_polled_share": "The share of a suspended queue's packets that were busy-polled.",
    "empty_polls_per_second": "A suspended queue's polls that found nothing, other than busy ones.",
    "profiles_valid": "Whether the profiles can be read and are valid.",
    "drift_values": "Values that differ from the profiles and overrides.",
    "drift": "Values that differ, by device or unit and setting.",
    "unmatched_sections": "Required profile sections that match no device.",
    "obstacles": "Parts of the profiles that are blocked, or pending until something appears.",
    "journal_readable": "Whether the journal can be read.",
    "overrides": "Stored values that outrank the profiles.",
    "revert_pending": "Whether a change waits for napictl confirm.",
    "revert_remaining_seconds": "Time until that change is reverted.",
    "daemon_running": "Whether the daemon is running.",
    "daemon_repairs_total": "Repairs since the daemon started.",
    "daemon_problems": "Problems that the daemon reports.",
    "daemon_backoffs": "Settings that the daemon has stopped repairing for a while.",
    "daemon_backoff": "One such setting, by device or unit.",
    "guard_able": "Whether the daemon can guard against starved queues.",
    "guard_trips_total": "How often the guard has taken suspension off a program.",
    "guard_tripped": "A program that is without suspension at present, by cause.",
}
PREFIX = "napictl_"

Labels = Mapping[str, object]


class Series(NamedTuple):
    """One value of a metric, with its labels."""

    metric: str
    value: float | None  # an unknown one is left out
    labels: Labels = MappingProxyType({})


def families(
    sample: Sample,
    drift: Drift,
    daemon: DaemonStatus | None,
    waits: Mapping[int, Waits],
    netns: str | None,
) -> list[Document]:
    """List the metrics that have a value, with their samples, as `metrics --json` prints them."""
    samples = defaultdict(list)
    for metric, value, labels in _all_series(sample, drift, daemon, waits):
        if value is not None:
            # The collector merges its files, so two namespaces must not give the same series.
            given = {"netns": netns, **labels}
            texts = {key: _label_value(str(v)) for key, v in given.items() if v not in (None, "")}
            samples[metric].append({"labels": texts, "value": value})
    return [
        {"name": PREFIX + name, "type": _type(name), "help": text, "samples": samples[name]}
        for name, text in METRICS.items()
        if name in samples
    ]


def _type(name: str) -> str:
    return "counter" if name.endswith("_total") else "gauge"


def exposition(found: Iterable[Document]) -> str:
    """Format metric families in Prometheus's text format."""
    lines = []
    for family in found:
        name = family["name"]
        lines += [f"# HELP {name} {family['help']}", f"# TYPE {name} {family['type']}"]
        lines += [f"{name}{_format_labels(s['labels'])} {s['value']}" for s in family["samples"]]
    return "".join(f"{line}\n" for line in lines)


def _label_value(text: str) -> str:
    """Return a label's value as valid UTF-8 without control characters.

    An escaped value is marked with a space, which no interface's name has, so two never collide.
    """
    return text if text.isprintable() else f"{text!a} (escaped)"


def _format_labels(labels: Mapping[str, str]) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\""})
    pairs = ",".join(f'{key}="{text.translate(escapes)}"' for key, text in labels.items())
    return f"{{{pairs}}}" if pairs else ""


def _all_series(
    sample: Sample, drift: Drift, daemon: DaemonStatus | None, waits: Mapping[int, Waits]
) -> Iterator[Series]:
    yield Series("info", 1, {"version": __version__})
    for device, packets, queue_packets, interrupts in sample.devices:
        named = {"device": device.name}
        yield Series("device_info", 1, {**named, "driver": device.driver, "pci": device.pci})
        yield Series("device_packets_total", packets, named)
        for queue, count in queue_packets.items():
            yield Series("queue_packets_total", count, {**named, "queue": queue})
        yield from _napi_series(device, waits)
        yield from _irq_series(device, interrupts)
    yield Series("busy_polled_packets_total", sample.busy_polled)
    yield Series("profiles_valid", int(not drift.profile_error))
    yield Series("journal_readable", int(not drift.journal_error))
    yield Series("daemon_running", int(daemon is not None))
    yield from () if drift.profile_error or drift.journal_error else _drift_series(drift.plan)
    yield from () if drift.journal_error else _journal_series(drift)
    yield from _daemon_series(daemon) if daemon else ()


def _napi_series(device: Device, waits: Mapping[int, Waits]) -> Iterator[Series]:
    queues = _rx_queues_by(device, lambda queue: queue.napi)
    for napi in device.napis:
        labels = {"device": device.name, "napi": napi.id, "queue": queues.get(napi.id)}
        yield from _setting_series(napi.values, labels)
        if napi.suspends and napi.id in waits:
            yield from _wait_series(waits[napi.id], labels)
    if not device.kernel.lists_napis:
        yield from _setting_series(device.device_wide, {"device": device.name})


def _setting_series(values: Values, labels: Labels) -> Iterator[Series]:
    for setting in NAPI_SETTINGS:
        if (value := values.get(setting.name)) is not None:
            number = setting.to_kernel(value)
            scaled = number / SECOND if setting.is_duration else number
            yield Series(_setting_metric(setting), scaled, labels)


def _wait_series(waits: Waits, labels: Labels) -> Iterator[Series]:
    for name, value in waits._asdict().items():
        if name.endswith("_ns") and value is not None:
            yield Series(f"{name.removesuffix('_ns')}_seconds", value / SECOND, labels)
        else:
            yield Series(name, value, labels)


def _irq_series(device: Device, counts: Mapping[int, int | None]) -> Iterator[Series]:
    queues = _rx_queues_by(device, lambda queue: queue.irq)
    for number, irq in device.irqs.items():
        labels = {"device": device.name, "irq": number, "queue": queues.get(number)}
        cpus = {"cpus": format_cpus(irq.cpus), "effective_cpus": format_cpus(irq.effective_cpus)}
        yield Series("interrupts_total", counts[number], labels)
        yield Series("irq_info", 1, labels | cpus)


def _rx_queues_by(device: Device, server: Callable[[Queue], int | None]) -> dict[int | None, str]:
    """Return the list of RX queues that each NAPI or IRQ serves, as the label of its one series."""
    served = grouped(device.rx.values(), server)
    return {key: format_list(queue.id for queue in queues) for key, queues in served.items()}


def _drift_series(plan: Plan) -> Iterator[Series]:
    yield Series("drift_values", len(plan.changes))
    for (name, setting), count in Counter((c.name, c.setting) for c in plan.changes).items():
        yield Series("drift", count, {"target": name, "setting": setting})
    yield Series("unmatched_sections", len(plan.unmatched))
    for state, pending in (("blocked", False), ("pending", True)):
        reasons = {o.error.message for o in plan.obstacles if o.pending == pending}
        yield Series("obstacles", len(reasons), {"state": state})


def _journal_series(drift: Drift) -> Iterator[Series]:
    holds = Counter(item.hold for item in drift.state.overrides)
    yield Series("overrides", holds[False], {"kind": "override"})
    yield Series("overrides", holds[True], {"kind": "hold"})
    yield Series("revert_pending", int(drift.deadline is not None))
    if drift.deadline:
        yield Series("revert_remaining_seconds", drift.deadline.remaining_ns / SECOND)


def _daemon_series(daemon: DaemonStatus) -> Iterator[Series]:
    backoffs = dict.fromkeys((backoff.name, backoff.setting) for backoff in daemon.backoffs)
    yield Series("daemon_repairs_total", daemon.repairs)
    yield Series("daemon_problems", len(daemon.problems))
    yield Series("daemon_backoffs", len(backoffs))
    for name, setting in backoffs:
        yield Series("daemon_backoff", 1, {"target": name, "setting": setting})
    yield Series("guard_able", int(not daemon.cannot_guard))
    yield Series("guard_trips_total", daemon.trip_count)
    for _, name, cause, _ in daemon.trips:
        yield Series("guard_tripped", 1, {"target": name, "cause": cause})
