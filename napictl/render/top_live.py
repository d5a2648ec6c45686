"""`top` on a terminal. It lays out its own lines: rich's Table costs too much at 64 queues."""

import time
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from rich.cells import set_cell_size
from rich.style import Style

from napictl.monitor.activity import Activity, total
from napictl.monitor.watch import Reading
from napictl.render import top
from napictl.render.output import wants_style
from napictl.render.table import text_width
from napictl.render.top import Row
from napictl.render.top_history import ASCII, BLOCKS, LENGTH, History, chart, peak
from napictl.render.top_terminal import Terminal
from napictl.units import SECOND, format_duration

Spans = list[tuple[str, str]]  # one line, as texts with their rich styles

_POLLED, _PACKETS, _INTERRUPTS, _CPU = "green", "cyan", "yellow", "magenta"
_SHORTEST_CHART = 13
_MOST_REMARKS = 3
_HEIGHT_FOR_GAUGES = 12
# Left out in this order until a chart fits.
_DISPENSABLE = (top.IN_IRQ, top.IRQ)


class _Gauge(NamedTuple):
    label: str
    value: float | None
    text: str
    style: str
    full: float = 0  # the top of its chart, unless its own peak is higher


class _Chart(NamedTuple):
    heading: str
    field: str  # of a Row
    style: str


_CHARTS = (
    _Chart("PKT/S HISTORY", "packets", _PACKETS),
    _Chart("IRQ/S HISTORY", "interrupts", _INTERRUPTS),
)


class LiveView:
    def __init__(self, terminal: Terminal, blank: Reading, interval: int) -> None:
        self.closed = False
        self._terminal = terminal
        self._interval = interval
        self._glyphs = BLOCKS if terminal.can_show(BLOCKS) else ASCII
        self._history = History()
        self._busiest_first = False
        self._first_row = 0
        self._page = 1
        self._take(blank)
        self._draw()

    def add(self, reading: Reading) -> None:
        self._take(reading)
        values: dict[Hashable, float | None] = {g.label: g.value for g in _gauges(reading.activity)}
        for row in self._rows():
            values |= {_key(row, kind): getattr(row, kind.field) for kind in _CHARTS}
        self._history.add(values)
        self._draw()

    def attend_until(self, due: int) -> bool:
        """Follow keys and resizing until a time on CLOCK_MONOTONIC; False once it is to end."""
        while True:
            left = max(due - time.monotonic_ns(), 0)
            if (keys := self._terminal.wait(left / SECOND)) is not None:
                for key in keys:
                    self._press(key)
                self._draw()
            if self.closed or keys is None or not left:
                return not self.closed

    def _take(self, reading: Reading) -> None:
        self.reading = reading
        self._devices = [top.device_rows(reading.activity, d) for d in reading.activity.devices]

    def _press(self, key: str) -> None:
        page, every = self._page, len(self._rows())
        moves = {"up": -1, "k": -1, "page-up": -page, "home": -every}
        moves |= {"down": 1, "j": 1, "page-down": page, " ": page, "end": every}
        self._scroll_to(self._first_row + moves.get(key, 0), every)
        if key == "s":
            self._busiest_first, self._first_row = not self._busiest_first, 0
        self.closed |= key in ("q", "Q")

    def _scroll_to(self, row: int, row_count: int) -> None:
        self._first_row = max(min(row, row_count - self._page), 0)

    def _rows(self) -> list[Row]:
        rows = [row for rows in self._devices for row in rows]
        return sorted(rows, key=_load) if self._busiest_first else rows

    def _draw(self) -> None:
        width, height = self._terminal.size
        styled = wants_style()
        lines = [_finished(spans, width, styled) for spans in self._frame(width, height)[:height]]
        self.closed |= not self._terminal.draw(lines)

    def _frame(self, width: int, height: int) -> list[Spans]:
        head = [self._title()]
        if height >= _HEIGHT_FOR_GAUGES:
            head += [*(self._gauge(gauge, width) for gauge in _gauges(self.reading.activity)), []]
        remarks = [[(text, "yellow")] for text in top.remarks(self.reading)][:_MOST_REMARKS]
        rows = self._rows()
        self._page = max(height - len(head) - len(remarks) - 2, 1)  # less heading and footer
        self._scroll_to(self._first_row, len(rows))
        lines = head + self._table(rows, width) + remarks
        return [*lines, *[[]] * (height - len(lines) - 1), self._footer(len(rows))]

    def _title(self) -> Spans:
        pace = f"  {top.clock(self.reading)}  every {format_duration(self._interval)}"
        return [("napictl top", "bold"), (pace, ""), ("  (* the whole network namespace)", "dim")]

    def _gauge(self, gauge: _Gauge, width: int) -> Spans:
        label, value = f"{gauge.label:<13}", f"{gauge.text:>12}  "
        trace = self._history.last(gauge.label, width - len(label + value))
        drawn = chart(trace, max(gauge.full, peak([trace])), self._glyphs)
        return [(label, ""), (value, "bold"), (drawn, gauge.style)]

    def _table(self, rows: Sequence[Row], width: int) -> list[Spans]:
        if not rows:
            return []
        shown = rows[self._first_row : self._first_row + self._page]
        heading, *texts = _fitted(shown, width - _SHORTEST_CHART - 2)
        lines = [[(heading, "bold reverse")]]
        lines += [[(text, _style(row))] for row, text in zip(shown, texts, strict=True)]
        room = width - text_width(heading)
        kinds = _CHARTS if room >= len(_CHARTS) * (_SHORTEST_CHART + 2) else _CHARTS[-1:]
        length = min(room // len(kinds) - 2, LENGTH)
        for kind in kinds if length >= _SHORTEST_CHART else ():
            lines[0].append((f"  {kind.heading:<{length}}", "bold reverse"))
            for line, drawn in zip(lines[1:], self._charts(kind, rows, shown, length), strict=True):
                line.append((f"  {drawn:<{length}}", kind.style))
        return lines

    def _charts(
        self, kind: _Chart, rows: Sequence[Row], shown: Sequence[Row], length: int
    ) -> list[str]:
        """Totals share one scale and the other rows another, so that an idle queue looks idle."""
        traces = {_key(row, kind): self._history.last(_key(row, kind), length) for row in rows}
        tops = {
            is_total: peak(traces[_key(r, kind)] for r in rows if (r.queue == top.ALL) == is_total)
            for is_total in (False, True)
        }
        return [chart(traces[_key(r, kind)], tops[r.queue == top.ALL], self._glyphs) for r in shown]

    def _footer(self, row_count: int) -> Spans:
        parts = ["q quit", "s queue order" if self._busiest_first else "s busiest first"]
        if row_count > self._page:
            first, last = self._first_row + 1, self._first_row + self._page
            parts.append(f"arrows, PgUp, PgDn scroll: rows {first}-{last} of {row_count}")
        return [("   ".join(parts), "dim")]


def _gauges(activity: Activity) -> list[_Gauge]:
    share = activity.busy_polled_share
    packets = activity.per_second(total(device.packets for device in activity.devices))
    # A device without vectors, such as a veth, must not hide the interrupts of the others.
    fired = total(d.rx_interrupts for d in activity.devices if d.device.irqs)
    interrupts = activity.per_second(fired)
    return [
        _Gauge("Busy-polled*", share, top.percent(share, 1), _POLLED, full=1),
        _Gauge("Packets/s", packets, top.rate(packets), _PACKETS),
        _Gauge("RX IRQs/s", interrupts, top.rate(interrupts), _INTERRUPTS),
        _Gauge("CPUs busy", activity.busy_cpus, top.busy_cpus(activity), _CPU, len(activity.cpus)),
    ]


def _key(row: Row, kind: _Chart) -> Hashable:
    return row.device, row.queue, kind.field


def _load(row: Row) -> tuple[bool, float, float]:
    return row.queue != top.ALL, -(row.packets or 0), -(row.interrupts or 0)


def _style(row: Row) -> str:
    if row.queue == top.ALL:
        return "bold"
    return _POLLED if row.is_polled else ""


def _fitted(rows: Sequence[Row], width: int) -> list[str]:
    for dropped in range(len(_DISPENSABLE) + 1):
        columns = [column for column in top.COLUMNS if column not in _DISPENSABLE[:dropped]]
        lines = top.table_lines(columns, rows)
        if text_width(lines[0]) <= width:
            break
    return lines


def _finished(spans: Spans, width: int, styled: bool) -> str:
    """The line cut to the screen. Its text never passes through rich's markup."""
    parts = []
    for text, style in spans:
        if (length := text_width(text)) > width:
            text, length = set_cell_size(text, width), width
        width -= length
        parts.append(Style.parse(style).render(text) if styled and style else text)
    return "".join(parts)
