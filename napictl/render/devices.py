"""The text that `show` prints."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from napictl.core.changes import Place, grouped
from napictl.core.cpuset import CpuSet
from napictl.core.model import Device, Irq, Napi, Queue, Stack
from napictl.core.polling import NAPI_SETTINGS
from napictl.core.presets import matching_presets
from napictl.core.settings import Setting
from napictl.core.units import counted
from napictl.kinds.base import Description, Limit
from napictl.registry import kind_of
from napictl.render.output import Line, width
from napictl.render.table import UNKNOWN, keeps_step, runs, series, short_list, table

VALUE_COLUMNS = [*(setting.column for setting in NAPI_SETTINGS), "PRESET"]
_LONGEST_CPU_LIST = 15

Described = tuple[Device, Description]


class ShowOptions(NamedTuple):
    """How much `show` prints, and in which form."""

    unfold: bool = False
    wide: bool = False
    name_each_row: bool = False  # for grep


class _QueueRow(NamedTuple):
    """A queue, a pair of queues, a guest's vector or an unlinked NAPI, before folding."""

    kind: str  # "rx", "tx", "rxtx", "vector" or "unlinked"
    number: int | None = None
    napi: Napi | None = None
    irq: Irq | None = None
    rps: CpuSet | None = None
    xps: CpuSet | None = None

    @property
    def numbers(self) -> tuple[int | None, ...]:
        """Its own number, its NAPI's and its IRQ's."""
        napi, irq = self.napi, self.irq
        return self.number, napi.id if napi else None, irq.number if irq else None

    @property
    def cpu_sets(self) -> tuple[CpuSet | None, ...]:
        """The CPUs that its IRQ may go to and does, then those of RPS, XPS and its thread."""
        irq = (self.irq.cpus, self.irq.effective_cpus) if self.irq else (None, None)
        return *irq, self.rps, self.xps, self.napi.thread_cpus if self.napi else None

    @property
    def look(self) -> tuple[object, ...]:
        """What must be equal for rows to be folded into one."""
        return self.kind, self.napi and self.napi.values, self.irq and self.irq.strays


def stack_lines(stacks: Sequence[Stack]) -> list[Line]:
    """List the paths from each stacked device to its ports, and what was left out."""
    lines = []
    for stack in stacks:
        lines += [Line(" -> ".join(path)) for path in stack.paths]
        lines += [Line(f"{stack.name}: left out: {reason}") for reason in stack.dead_ends]
    return lines


def show_lines(
    devices: Sequence[Described], stacks: Sequence[Stack], options: ShowOptions
) -> list[Line]:
    """List all that `show` prints."""
    lines = stack_lines(stacks)
    for device, settings in devices:
        lines += [Line("")] if lines else []
        lines += _device_lines(device, settings, options)
    return lines


def _device_lines(device: Device, description: Description, options: ShowOptions) -> Iterator[Line]:
    yield Line(_heading(device), "bold cyan")
    lead = f"{device.name}: " if options.name_each_row else "  "
    if not device.why_idle:
        yield from _queue_table(device, options)
    if options.wide and not device.passed_through:
        yield from _vector_table(device, options)
    yield from (Line(lead + text) for text in _settings(description))
    for remark in _remarks(device):
        yield Line(lead + remark, "" if device.why_idle else "dim")


def _settings(description: Description) -> Iterator[str]:
    for setting, value in description.values.items():
        if value is not None:
            most, fixed = (description.limits or {}).get(setting, Limit())
            limit = " (fixed)" if fixed else "" if most is None else f" (at most {most})"
            yield f"{setting.name} {setting.format(value)}{limit}"
    for settings in description.places.values():
        yield from (f"{s.name} {_by_place(s, places)}" for s, places in settings.items() if places)


def _by_place(setting: Setting, places: list[Place]) -> str:
    """Return a setting's values, as in "none" or "0-3 (rx 0-1); none (rx 2-3)"."""
    if len({place.value for place in places}) == 1:
        return setting.format(places[0].value)
    label = kind_of(setting.name).label
    return "; ".join(
        f"{setting.format(value)} ({word} {short_list(label(p.address)[1] for p in alike)})"
        for (value, word), alike in grouped(
            places, lambda p: (p.value, label(p.address)[0])
        ).items()
    )


def _heading(device: Device) -> str:
    facts = [
        device.driver,
        device.pci if device.pci != device.name else None,
        {True: "up", False: "down", None: None}[device.up],
        None if device.numa_node is None else f"NUMA node {device.numa_node}",
    ]
    if device.passed_through:
        facts.append(counted(len(device.irqs), "vector"))
    else:
        facts.append(f"{len(device.rx)} RX and {counted(len(device.tx), 'TX queue')}")
    return f"{device.name}: {', '.join(fact for fact in facts if fact)}"


def _remarks(device: Device) -> Iterator[str]:
    if idle := device.why_idle:
        yield f"It {idle.reason}; {idle.hint}."
    elif not device.passed_through:
        if device.napis and not any(queue.napi for queue in device.queues):
            yield "The driver doesn't tell which NAPI serves which queue."
        if device.irqs and any(queue.irq is None for queue in device.rx.values()):
            yield "Some queues' IRQs are unknown; --wide lists the vectors."
        elif device.has_irqs and not device.irqs:
            yield "Its IRQs are unknown."
        if sharers := [s.name for s in device.siblings if s.irqs & device.irqs.keys()]:
            yield f"It shares queue IRQs with {', '.join(sharers)}."
    known = [s for s in NAPI_SETTINGS if device.device_wide.get(s.name) is not None]
    if known and not device.kernel.per_napi:
        yield "This kernel has only device-wide values, from sysfs:"
        yield ", ".join(f"{s.name} {s.format(device.device_wide[s.name])}" for s in known)
    if any(irq.strays for irq in device.irqs.values()):
        yield "* Not on a requested CPU: pending until its next interrupt, else failed."
    if managed := [irq.number for irq in device.irqs.values() if irq.managed]:
        yield f"The kernel manages the affinity of IRQ {short_list(managed)}."


def _rows(device: Device) -> list[_QueueRow]:
    if device.passed_through:
        return [_QueueRow("vector", n, irq=irq) for n, irq in device.vectors.items()]
    napis = {napi.id: napi for napi in device.napis}

    def row(
        kind: str, queue: Queue, rps: CpuSet | None = None, xps: CpuSet | None = None
    ) -> _QueueRow:
        irq = device.irqs.get(queue.irq or 0)
        return _QueueRow(kind, queue.id, napis.get(queue.napi or 0), irq, rps, xps)

    rows, unpaired = [], dict(device.tx)
    for number, rx in device.rx.items():
        if (tx := unpaired.get(number)) and (tx.napi, tx.irq) == (rx.napi, rx.irq):
            rows.append(row("rxtx", rx, rx.cpu_map, unpaired.pop(number).cpu_map))
        else:
            rows.append(row("rx", rx, rx.cpu_map))
    rows += [row("tx", tx, xps=tx.cpu_map) for tx in unpaired.values()]
    linked = {queue.napi for queue in device.queues}
    unlinked = (napi for napi in device.napis if napi.id not in linked)
    return rows + [_QueueRow("unlinked", None, n, device.irqs.get(n.irq or 0)) for n in unlinked]


def _queue_table(device: Device, options: ShowOptions) -> list[Line]:
    """Return one table if it fits, or else one for the places and one for the values."""
    rows = _rows(device)
    places = ["VECTOR" if device.passed_through else "QUEUE", "NAPI", "IRQ", "CPUS", "ON"]
    places += ["RPS", "XPS", "THREAD-CPUS"] if options.wide else []
    folded = runs(rows, lambda near: not options.unfold and _alike(near, options))
    cells = [_place_cells(run, options) + value_cells(run[0].napi) for run in folded]
    lines = _named_table(device, options, places + VALUE_COLUMNS, cells)
    if options.name_each_row or all(len(line.text) <= width() for line in lines):
        return lines
    alike = runs(
        (r for r in rows if r.napi), lambda near: not options.unfold and _same_values(near)
    )
    values = [[_label(run, by_napi=True), *value_cells(run[0].napi)] for run in alike]
    return [
        *_named_table(device, options, places, [row[: len(places)] for row in cells]),
        *_named_table(device, options, [places[0], *VALUE_COLUMNS], values),
    ]


def _same_values(rows: list[_QueueRow]) -> bool:
    index = 1 if rows[0].kind == "unlinked" else 0
    steady = keeps_step([row.numbers[index] for row in rows])
    return steady and all(row.look[:2] == rows[0].look[:2] for row in rows)


def _named_table(
    device: Device, options: ShowOptions, headings: list[str], rows: list[list[str]]
) -> list[Line]:
    if options.name_each_row:
        return table(["DEVICE", *headings], [[device.name, *row] for row in rows])
    return table(headings, rows, indent="  ")


def _alike(rows: list[_QueueRow], options: ShowOptions) -> bool:
    """True if neighbouring rows can be folded into one."""
    if any(row.look != rows[0].look for row in rows):
        return False
    # An IRQ that may go anywhere lands by chance; a run then shows where all of its IRQs are.
    roams = len(rows[-1].cpu_sets[0] or ()) > 1
    columns = [0, *([] if roams else [1]), *([2, 3, 4] if options.wide else [])]
    steady = all(keeps_step([row.numbers[i] for row in rows]) for i in range(3))
    return steady and all(_cpus_continue([row.cpu_sets[i] for row in rows]) for i in columns)


def _cpus_continue(sets: list[CpuSet | None]) -> bool:
    """True if the sets are equal, or are single CPUs at equal steps."""
    singles = [min(cpus) for cpus in sets if cpus and len(cpus) == 1]
    return len(set(sets)) == 1 or (len(singles) == len(sets) and keeps_step(singles))


def _label(run: list[_QueueRow], by_napi: bool = False) -> str:
    if run[0].kind == "unlinked":
        return f"NAPI {series([row.numbers[1] for row in run])}" if by_napi else "unlinked"
    numbers = series([row.number for row in run])
    return numbers if run[0].kind == "vector" else f"{run[0].kind} {numbers}"


def _place_cells(run: list[_QueueRow], options: ShowOptions) -> list[str]:
    first = run[0]
    napi, irq = (series([row.numbers[i] for row in run]) for i in (1, 2))
    roams = len(first.cpu_sets[0] or ()) > 1
    cpus = [_cpus([row.cpu_sets[i] for row in run], options, i == 1 and roams) for i in range(5)]
    cpus[1] += "*" * bool(first.irq and first.irq.strays)
    return [_label(run), napi, irq, *(cpus if options.wide else cpus[:2])]


def _cpus(sets: list[CpuSet | None], options: ShowOptions, as_union: bool = False) -> str:
    known = [cpus for cpus in sets if cpus is not None]
    if not known:
        return UNKNOWN
    if not as_union and any(cpus != known[0] for cpus in known):
        return series([min(cpus) for cpus in known])
    text = short_list(frozenset().union(*set(known)))
    if len(text) > _LONGEST_CPU_LIST and not options.wide:
        return text[: _LONGEST_CPU_LIST - 3].rpartition(",")[0] + ",+"
    return text


def value_cells(napi: Napi | None) -> list[str]:
    """List the cells under VALUE_COLUMNS for a NAPI."""
    values = napi.values if napi else {}
    cells = [UNKNOWN if (v := values.get(s.name)) is None else s.format(v) for s in NAPI_SETTINGS]
    return [*cells, "/".join(matching_presets(values)) or UNKNOWN]


def _vector_table(device: Device, options: ShowOptions) -> list[Line]:
    rows = [
        [
            str(irq.number),
            _cpus([irq.cpus], options),
            _cpus([irq.effective_cpus], options) + "*" * irq.strays,
            ", ".join(irq.names) or "(unused)",
        ]
        for irq in device.other_irqs
    ]
    return _named_table(device, options, ["OTHER-IRQ", "CPUS", "ON", "NAME"], rows)
