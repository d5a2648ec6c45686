"""The live view of `top`. It lays out its own lines, as rich's Table is too slow at 64 queues."""

import time
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import islice, product
from math import ceil
from typing import NamedTuple

from rich.cells import set_cell_size
from rich.style import Style

from napictl.core.units import SECOND, format_duration
from napictl.monitor.activity import Activity, total
from napictl.render.output import print_lines, wants_style
from napictl.render.table import text_width
from napictl.top.rows import (
    ALL,
    COLUMNS,
    RateRow,
    all_rows,
    busy_cpus,
    end_time,
    percent,
    rate,
    remarks,
    report_lines,
    table_lines,
)
from napictl.top.terminal import Terminal, full_screen
from napictl.top.watch import TopReport, Watch

PastValues = Sequence[float | None]  # oldest first
Spans = list[tuple[str, str]]  # one line, as texts with their rich styles

_POLLED, _PACKETS, _INTERRUPTS, _CPU = "green", "cyan", "yellow", "magenta"
# A sparkline's glyphs: one for zero, then eight heights. An unknown value stays blank.
BLOCKS, _ASCII = "·▁▂▃▄▅▆▇█", "._,-~=+*#"
HISTORY = 240  # how many reports the sparklines remember
_MIN_SPARKLINE = 13
_MOST_REMARKS = 3
_HEIGHT_FOR_GAUGES = 13
# Left out in this order until a sparkline fits.
_OPTIONAL_COLUMNS = ("IN-IRQ", "IRQ", "P99-WAIT", "BUSY", "PKT/IRQ", "CPU", "AVG-WAIT")
_MEASURED_COLUMNS = ("TIMER/S", "POLLED", "AVG-WAIT", "P99-WAIT", "MAX-WAIT")


class _Gauge(NamedTuple):
    """One of the overall figures above the table."""

    label: str
    value: float | None
    text: str
    style: str
    full: float = 0  # the top of its sparkline, unless its own peak is higher


class _Sparkline(NamedTuple):
    heading: str
    field: str  # of a RateRow
    style: str


_SPARKLINES = (
    _Sparkline("PKT/S HISTORY", "packets", _PACKETS),
    _Sparkline("IRQ/S HISTORY", "interrupts", _INTERRUPTS),
)


class History:
    """The recent values of each gauge and row, for the sparklines."""

    def __init__(self) -> None:
        self._series: dict[Hashable, PastValues] = {}

    def add(self, values: Mapping[Hashable, float | None]) -> None:
        """Append one report's values. Keys that it lacks are dropped, as their device is gone."""
        self._series = {key: [*self.last(key, HISTORY - 1), value] for key, value in values.items()}

    def last(self, key: Hashable, count: int) -> PastValues:
        return self._series.get(key, [])[-count:] if count > 0 else []


def show_live(watch: Watch, interval: int, count: int | None) -> None:
    """Run the live view until the user quits, or for `count` reports."""
    with full_screen() as terminal:
        view = LiveView(terminal, watch.blank(), interval)
        for report in islice(watch.every(interval, view.wait_until), count):
            view.add(report)
    if not view.closed:  # --count ran out; the last report vanished with the alternate screen
        print_lines(report_lines(view.report))


class LiveView:
    """What is on the screen: the latest report, the history, the order and the scroll position."""

    def __init__(self, terminal: Terminal, blank: TopReport, interval: int) -> None:
        self.closed = False
        self._terminal = terminal
        self._interval = interval
        self._glyphs = BLOCKS if terminal.can_show(BLOCKS) else _ASCII
        self._history = History()
        self._busiest_first = False
        self._first_row = 0
        self._page = 1
        self.report, self._rows = blank, all_rows(blank.activity)
        self._draw()

    def add(self, report: TopReport) -> None:
        self.report, self._rows = report, all_rows(report.activity)
        values: dict[Hashable, float | None] = {g.label: g.value for g in _gauges(report.activity)}
        for row in self._rows:
            values |= {_history_key(row, kind): getattr(row, kind.field) for kind in _SPARKLINES}
        self._history.add(values)
        self._draw()

    def wait_until(self, due: int) -> bool:
        """Handle keys and resizing until `due`, on CLOCK_MONOTONIC. Return False to quit."""
        while True:
            left = max(due - time.monotonic_ns(), 0)
            if (keys := self._terminal.wait(left / SECOND)) is not None:
                for key in keys:
                    self._press(key)
                self._draw()
            if self.closed or keys is None or not left:
                return not self.closed

    def _press(self, key: str) -> None:
        page, every = self._page, len(self._rows)
        moves = {"up": -1, "k": -1, "page-up": -page, "home": -every}
        moves |= {"down": 1, "j": 1, "page-down": page, " ": page, "end": every}
        self._scroll(moves.get(key, 0))
        if key == "s":
            self._busiest_first, self._first_row = not self._busiest_first, 0
        self.closed |= key in ("q", "Q")

    def _scroll(self, by: int) -> None:
        self._first_row = max(min(self._first_row + by, len(self._rows) - self._page), 0)

    def _draw(self) -> None:
        width, height = self._terminal.size
        styled = wants_style()
        lines = [
            _render_line(spans, width, styled) for spans in self._frame(width, height)[:height]
        ]
        self.closed |= not self._terminal.draw(lines)

    def _frame(self, width: int, height: int) -> list[Spans]:
        head = [self._title()]
        if height >= _HEIGHT_FOR_GAUGES:
            head += [*(self._gauge(gauge, width) for gauge in _gauges(self.report.activity)), []]
        notes = [[(text, "yellow")] for text in remarks(self.report)][:_MOST_REMARKS]
        rows = sorted(self._rows, key=_busiest_first_key) if self._busiest_first else self._rows
        self._page = max(height - len(head) - len(notes) - 2, 1)  # less heading and footer
        self._scroll(0)  # the rows or the page may have changed
        lines = head + self._table(rows, width) + notes
        return [*lines, *[[]] * (height - len(lines) - 1), self._footer(len(rows))]

    def _title(self) -> Spans:
        pace = f"  {end_time(self.report)}  every {format_duration(self._interval)}"
        return [("napictl top", "bold"), (pace, ""), ("  (* the whole network namespace)", "dim")]

    def _gauge(self, gauge: _Gauge, width: int) -> Spans:
        label, value = f"{gauge.label:<13}", f"{gauge.text:>12}  "
        series = self._history.last(gauge.label, width - len(label + value))
        drawn = sparkline(series, max(gauge.full, _peak([series])), self._glyphs)
        return [(label, ""), (value, "bold"), (drawn, gauge.style)]

    def _table(self, rows: Sequence[RateRow], width: int) -> list[Spans]:
        if not rows:
            return []
        shown = rows[self._first_row : self._first_row + self._page]
        hidden = _MEASURED_COLUMNS if self.report.waits_unknown else ()
        heading, *texts = _fit_table(shown, width, hidden)
        lines = [[(heading, "bold reverse")]]
        lines += [[(text, _style(row))] for row, text in zip(shown, texts, strict=True)]
        room = width - text_width(heading)
        kinds = _SPARKLINES if room >= len(_SPARKLINES) * (_MIN_SPARKLINE + 2) else _SPARKLINES[-1:]
        length = min(room // len(kinds) - 2, HISTORY)
        for kind in kinds if length >= _MIN_SPARKLINE else ():
            lines[0].append((f"  {kind.heading:<{length}}", "bold reverse"))
            # Totals share one scale and the other rows another, so that an idle queue looks idle.
            series = {row: self._history.last(_history_key(row, kind), length) for row in rows}
            totals = _peak(values for row, values in series.items() if row.queue == ALL)
            others = _peak(values for row, values in series.items() if row.queue != ALL)
            for line, row in zip(lines[1:], shown, strict=True):
                drawn = sparkline(series[row], totals if row.queue == ALL else others, self._glyphs)
                line.append((f"  {drawn:<{length}}", kind.style))
        return lines

    def _footer(self, row_count: int) -> Spans:
        parts = ["q quit", "s queue order" if self._busiest_first else "s busiest first"]
        if row_count > self._page:
            first, last = self._first_row + 1, self._first_row + self._page
            parts.append(f"arrows, PgUp, PgDn scroll: rows {first}-{last} of {row_count}")
        return [("   ".join(parts), "dim")]


def sparkline(series: PastValues, top: float, glyphs: str) -> str:
    """Draw one glyph for each value, from 0 to `top`. Any value above zero has some height."""
    highest, top = len(glyphs) - 1, top or 1
    return "".join([" " if v is None else glyphs[ceil(v / top * highest)] for v in series])


def _peak(several: Iterable[PastValues]) -> float:
    return max((max(filter(None, series), default=0) for series in several), default=0)


def _gauges(activity: Activity) -> list[_Gauge]:
    share = activity.busy_polled_share
    packets = activity.per_second(total(device.packets for device in activity.devices))
    # A device without vectors, such as a veth, must not hide the interrupts of the others.
    fired = total(d.rx_interrupts for d in activity.devices if d.device.irqs)
    interrupts = activity.per_second(fired)
    timers = activity.per_second(total(d.polls.timer_polls for d in activity.devices if d.polls))
    return [
        _Gauge("Busy-polled*", share, percent(share, 1), _POLLED, full=1),
        _Gauge("Packets/s", packets, rate(packets), _PACKETS),
        _Gauge("RX IRQs/s", interrupts, rate(interrupts), _INTERRUPTS),
        _Gauge("Timer polls/s", timers, rate(timers), _INTERRUPTS),
        _Gauge("CPUs busy", activity.busy_cpus, busy_cpus(activity), _CPU, len(activity.cpus)),
    ]


def _history_key(row: RateRow, kind: _Sparkline) -> Hashable:
    return row.device, row.queue, kind.field


def _busiest_first_key(row: RateRow) -> tuple[bool, float, float]:
    return row.queue != ALL, -(row.packets or 0), -(row.interrupts or 0)


def _style(row: RateRow) -> str:
    if row.queue == ALL:
        return "bold"
    has_timers = (row.timer_polls or 0) > (row.packets or 0) / 10
    return _POLLED if row.is_polled and not has_timers else ""


def _fit_table(rows: Sequence[RateRow], width: int, hidden: tuple[str, ...]) -> list[str]:
    """Lay out the table, dropping optional columns until a sparkline fits, or else it does."""
    for room, dropped in product((_MIN_SPARKLINE + 2, 0), range(len(_OPTIONAL_COLUMNS) + 1)):
        columns = [c for c in COLUMNS if c.heading not in hidden + _OPTIONAL_COLUMNS[:dropped]]
        lines = table_lines(columns, rows)
        if text_width(lines[0]) + room <= width:
            break
    return lines


def _render_line(spans: Spans, width: int, styled: bool) -> str:
    """Join a line's spans, cut to the screen's width. No text is read as rich's markup."""
    parts = []
    for text, style in spans:
        if (length := text_width(text)) > width:
            text, length = set_cell_size(text, width), width
        width -= length
        parts.append(Style.parse(style).render(text) if styled and style else text)
    return "".join(parts)
