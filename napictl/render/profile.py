"""The present state as a profile."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from napictl.cpuset import CpuSet, format_list
from napictl.discover.passthrough import numbered_vectors
from napictl.discover.survey import Survey
from napictl.model import Device, Values
from napictl.render.output import printable
from napictl.settings import BY_NAME, CHANNELS, NAPI_SETTINGS, Value

Keys = dict[str, Value | bool]


class Section(NamedTuple):
    match: dict[str, str]
    keys: Keys
    queues: dict[int, Keys]
    omissions: list[str]  # what a profile cannot say


def describe_devices(survey: Survey, devices: Sequence[Device]) -> list[Section]:
    """A VF's name changes when it returns, so it goes by the synthetic NIC in front of it."""
    fronts = {
        lower.key: link
        for link in survey.links.values()
        if link.bus_path and link.kind is None
        for lower in survey.stacks.lowers(link)
    }
    hidden = {fronts[device.key].key for device in devices if device.key in fronts}
    return [
        _describe(device, fronts[device.key].name if device.key in fronts else device.name)
        for device in devices
        if device.key not in hidden
    ]


def _describe(device: Device, name: str) -> Section:
    match = {"pci": device.name} if device.passed_through else {"name": _literal(name)}
    section = Section(match, {}, defaultdict(dict), [])
    if idle := device.why_idle:
        section.omissions.append(f"{device.name} {idle.reason}")
    if device.channels and device.channels.maximum > 1:
        if isinstance(device.channels.current, int) and device.channels.current > 0:
            section.keys[CHANNELS] = device.channels.current
        else:
            section.omissions.append(f"{device.name} has unequal RX and TX channel counts")
    if device.napis or not device.kernel.per_napi:
        _describe_values(section, device)
    _describe_cpus(section, device)
    return section


def _literal(name: str) -> str:
    return "".join(f"[{c}]" if c in "*?[" else c for c in name)


def _describe_values(section: Section, device: Device) -> None:
    first_queue = {queue.napi: queue.id for queue in reversed(list(device.rx.values()))}
    holders: list[tuple[int | None, Values]] = [
        (first_queue.get(napi.id), napi.values) for napi in device.napis
    ] or [(None, device.device_wide)]
    for name in (setting.name for setting in NAPI_SETTINGS):
        known = [(queue, v) for queue, values in holders if (v := values.get(name)) is not None]
        # A NAPI without an RX queue can be reached only through the whole device.
        unlinked = {value for queue, value in known if queue is None}
        if len(unlinked) > 1:
            section.omissions.append(
                f"{device.name}: {name} differs between NAPIs with no queue link"
            )
        elif known:
            usual = section.keys[name] = Counter(unlinked or [v for _, v in known]).most_common(1)[
                0
            ][0]
            for queue, value in known:
                if queue is not None and value != usual:
                    section.queues[queue][name] = value


def _describe_cpus(section: Section, device: Device) -> None:
    if device.passed_through:
        irqs = {number: [irq] for number, irq in numbered_vectors(device).items()}
    else:
        irqs = {
            n: [device.irqs[q.irq] for q in (rx, device.tx.get(n)) if q and q.irq]
            for n, rx in device.rx.items()
            if rx.irq
        }
    pinned = {}
    for number, (first, *rest) in irqs.items():
        if first.cpus and len(first.cpus) == 1 and not first.managed:
            if all(irq.cpus == first.cpus for irq in rest):
                pinned[number] = first.cpus
            else:
                section.omissions.append(
                    f"{device.name}: RX and TX queue {number} are on other CPUs"
                )
    if pinned and len(pinned) == max(len(device.rx), len(irqs)):
        section.keys["cpus"] = _in_order([min(cpus) for cpus in pinned.values()])
    else:
        for number, cpus in pinned.items():
            section.queues[number]["cpus"] = format_list(cpus)
    unmapped = [n for n, cpus in pinned.items() if n in device.tx and not _xps_is(device, n, cpus)]
    if unmapped and len(unmapped) == len(pinned):
        section.keys["xps"] = False
    else:
        for number in unmapped:
            section.queues[number]["xps"] = False
    others = {irq.cpus for irq in device.other_irqs if not device.passed_through}
    if pinned and len(irqs) == len(device.rx) and len(others) == 1 and (rest_on := others.pop()):
        section.keys["other-cpus"] = format_list(rest_on)


def _xps_is(device: Device, number: int, cpus: CpuSet) -> bool:
    return device.tx[number].steering in (None, cpus)


def _in_order(cpus: list[int]) -> str:
    return format_list(cpus) if cpus == sorted(set(cpus)) else ",".join(map(str, cpus))


def section_document(section: Section) -> dict[str, object]:
    blocks = [{"ids": ids, **keys} for ids, keys in _queue_blocks(section)]
    return {"match": section.match, **section.keys, "queue": blocks}


def profile_text(sections: Sequence[Section]) -> str:
    return "\n".join("".join(f"{line}\n" for line in _section_lines(s)) for s in sections)


def _section_lines(section: Section) -> Iterator[str]:
    for omission in section.omissions:
        yield f"# Left out: {printable(omission)}."
    yield "[[device]]"
    yield f"match = {{ {', '.join(key_lines({**section.match}))} }}"
    yield from key_lines(section.keys)
    for ids, keys in _queue_blocks(section):
        yield from ("", "[[device.queue]]", *key_lines({"ids": ids, **keys}))


def _queue_blocks(section: Section) -> list[tuple[str, Keys]]:
    alike = defaultdict(list)
    for number, keys in sorted(section.queues.items()):
        alike[tuple(keys.items())].append(number)
    return [(format_list(numbers), dict(keys)) for keys, numbers in alike.items()]


def key_lines(keys: Keys) -> Iterator[str]:
    for key, value in keys.items():
        if key in BY_NAME and BY_NAME[key].is_duration and value:
            value = BY_NAME[key].format(value)
        yield f"{key} = {_string(value) if isinstance(value, str) else json.dumps(value)}"


def _string(text: str) -> str:
    plain = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text)
    return f'"{"".join(plain)}"'
