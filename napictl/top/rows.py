"""The table of one `top` report, and its plain text for a pipe."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from napictl.core.commands import napictl
from napictl.core.cpuset import CpuSet
from napictl.core.model import Values
from napictl.core.polls import Polls, Waits
from napictl.core.presets import matching_presets
from napictl.core.units import format_measured
from napictl.monitor.activity import Activity, CpuUse, DeviceActivity, QueueActivity
from napictl.render.output import Line, printable
from napictl.render.table import UNKNOWN, padded, runs, short_list
from napictl.top.watch import TopReport

ALL, OTHER = "all", "other"
_LONGEST_CPU_LIST = 7


class RateRow(NamedTuple):
    """The rates of a whole device, of RX queues, of a NAPI, or of a device's other IRQs."""

    device: str
    queue: str  # "rx3", "napi8193", ALL, OTHER, or "rx0-63" for queues that nothing tells apart
    packets: float | None = None  # per second
    interrupts: float | None = None
    packets_per_interrupt: float | None = None
    preset: str = ""
    irq: int | None = None
    cpus: CpuSet | None = None
    use: CpuUse | None = None
    timer_polls: float | None = None  # per second
    waits: Waits | None = None

    @property
    def is_polled(self) -> bool:
        """True if packets came in without a single interrupt."""
        return bool(self.packets) and self.interrupts == 0


class Column(NamedTuple):
    """A column of the table: its heading, and how to get its text from a row."""

    heading: str
    cell: Callable[[RateRow], str]
    is_number: bool = True
    blank_in: tuple[str, ...] = ()  # of the ALL and OTHER rows

    def text(self, row: RateRow) -> str:
        return "" if row.queue in self.blank_in else self.cell(row)


def rate(value: float | None) -> str:
    """Format a rate with at most three digits, such as 12.5k. Only an exact zero gives 0."""
    if value is None:
        return UNKNOWN
    if 0 < value < 0.05:
        return "<0.1"
    prefixes = ["", "k", "M", "G"]
    while value >= 999.5 and len(prefixes) > 1:
        value, prefixes = value / 1000, prefixes[1:]
    decimals = 0 < value < (99.95 if prefixes[0] else 9.95)
    return f"{value:.{decimals:d}f}{prefixes[0]}"


def percent(share: float | None, decimals: int = 0) -> str:
    return UNKNOWN if share is None else f"{share:.{decimals}%}"


def busy_cpus(activity: Activity) -> str:
    """Format the host's CPU use, such as "1.50 of 8"."""
    busy = activity.busy_cpus
    return UNKNOWN if busy is None else f"{busy:.2f} of {len(activity.cpus)}"


def end_time(report: TopReport) -> str:
    return time.strftime("%H:%M:%S", time.localtime(report.time))


def _per_interrupt(row: RateRow) -> str:
    return "no-IRQ" if row.is_polled else rate(row.packets_per_interrupt)


def _cpus(row: RateRow) -> str:
    """Format the CPUs of a row's IRQ. A list that is too long becomes its first CPU and ",+"."""
    text = short_list(row.cpus) if row.cpus else UNKNOWN
    return text if len(text) <= _LONGEST_CPU_LIST else f"{min(row.cpus or ())},+"


def _wait_column(heading: str, figure: Callable[[Waits], int | None]) -> Column:
    def cell(row: RateRow) -> str:
        wait = row.waits and figure(row.waits)
        return UNKNOWN if wait is None else format_measured(wait)

    return Column(heading, cell, blank_in=(OTHER,))


_SUMS = (ALL, OTHER)
COLUMNS = (
    Column("DEVICE", lambda row: row.device, is_number=False),
    Column("QUEUE", lambda row: row.queue, is_number=False),
    Column("PRESET", lambda row: row.preset, is_number=False),
    Column("IRQ", lambda row: str(row.irq or UNKNOWN), blank_in=_SUMS),
    Column("PKT/S", lambda row: rate(row.packets), blank_in=(OTHER,)),
    Column("IRQ/S", lambda row: rate(row.interrupts)),
    Column("TIMER/S", lambda row: rate(row.timer_polls), blank_in=(OTHER,)),
    Column("PKT/IRQ", _per_interrupt, blank_in=(OTHER,)),
    Column("CPU", _cpus, blank_in=_SUMS),
    Column("BUSY", lambda row: percent(row.use and row.use.busy), blank_in=_SUMS),
    Column("IN-IRQ", lambda row: percent(row.use and row.use.irq), blank_in=_SUMS),
    Column(
        "POLLED", lambda row: percent(row.waits and row.waits.busy_polled_share), True, (OTHER,)
    ),
    _wait_column("AVG-WAIT", lambda waits: waits.mean_wait_ns),
    _wait_column("P99-WAIT", lambda waits: waits.p99_wait_ns),
    _wait_column("MAX-WAIT", lambda waits: waits.longest_wait_ns),
)


def report_lines(report: TopReport) -> list[Line]:
    """Return one report as plain text. No cell is blank, so that awk can split the rows."""
    activity = report.activity
    summary = (
        f"{end_time(report)} namespace: {rate(activity.per_second(activity.pollable))} packets/s, "
        f"{percent(activity.busy_polled_share, 1)} busy-polled; "
        f"{busy_cpus(activity)} CPUs busy"
    )
    rows = all_rows(activity)
    table = table_lines(COLUMNS, rows, blank=UNKNOWN) if rows else []
    return [*map(Line, (summary, *table, *remarks(report), ""))]


def table_lines(columns: Sequence[Column], rows: Sequence[RateRow], blank: str = "") -> list[str]:
    """Return the heading and the rows as lines of equal width, with `blank` in empty cells."""
    grid = [[column.heading for column in columns]]
    grid += [[column.text(row) or blank for column in columns] for row in rows]
    numbers = {index for index, column in enumerate(columns) if column.is_number}
    return ["  ".join(cells) for cells in padded(grid, numbers)]


def all_rows(activity: Activity) -> list[RateRow]:
    return [row for device in activity.devices for row in _device_rows(activity, device)]


def _device_rows(activity: Activity, counted: DeviceActivity) -> list[RateRow]:
    """List a device's rows: its total, its RX queues, and its other IRQs.

    If the driver doesn't tell which NAPI serves which queue, each NAPI has a row too.
    """
    device, name = counted.device, printable(counted.device.name)
    presets = {napi.id: _preset(napi.values) for napi in device.napis}
    distinct = set(presets.values()) or {_preset(device.device_wide)}
    common = distinct.pop() if len(distinct) == 1 else None

    def measured(row: RateRow, polls: Polls | None) -> RateRow:
        timer_polls = activity.per_second(polls and polls.timer_polls)
        return row._replace(timer_polls=timer_polls, waits=activity.waits(polls))

    def rates(part: DeviceActivity | QueueActivity, label: str, preset: str) -> RateRow:
        packets, interrupts = map(activity.per_second, (part.packets, part.interrupts))
        row = RateRow(name, label, packets, interrupts, part.packets_per_interrupt, preset)
        return measured(row, part.polls)

    def preset_of(part: QueueActivity) -> str:
        return presets.get(part.queue.napi or 0) or common or UNKNOWN

    def alike(parts: list[QueueActivity]) -> bool:
        opaque = all((part.packets, part.queue.irq, part.polls) == (None,) * 3 for part in parts)
        return opaque and len(set(map(preset_of, parts))) == 1

    rows = [rates(counted, ALL, common or "mixed")]
    for run in runs(counted.queues, alike):
        first = run[0]
        row = rates(first, f"rx{short_list(part.queue.id for part in run)}", preset_of(first))
        use = activity.use_of(first.cpus or ())
        rows.append(row._replace(irq=first.queue.irq, cpus=first.cpus, use=use))
    for napi, polls in () if any(q.polls for q in counted.queues) else counted.napis.items():
        row = RateRow(name, f"napi{napi}", activity.per_second(polls.packets), preset=presets[napi])
        rows.append(measured(row, polls))
    if counted.queues and counted.other_interrupts is not None:
        rows.append(RateRow(name, OTHER, interrupts=activity.per_second(counted.other_interrupts)))
    return rows


def _preset(values: Values) -> str:
    """Name the first preset that gives a NAPI these values, or return "custom" or UNKNOWN."""
    if all(value is None for value in values.values()):
        return UNKNOWN
    return next(iter(matching_presets(values)), "custom")


def remarks(report: TopReport) -> Iterator[str]:
    """Yield the notes beneath the table: what is gone, idle or unknown, and why."""
    for name in report.missing:
        yield f"{printable(name)} is gone; waiting for it to return."
    for device, *_ in report.activity.devices:
        if idle := device.why_idle:
            yield printable(f"{device.name} {idle.reason}; {idle.hint}.")
    if report.waits_unknown:
        yield f"Waits are unknown: {report.waits_unknown}."
    if not report.missing and not report.activity.devices:
        yield f"No device has a NAPI; '{napictl('show', 'IFACE')}' says why one has none."
