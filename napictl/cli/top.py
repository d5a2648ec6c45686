from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

import click

from napictl import signals
from napictl.cli import options
from napictl.errors import BadInput
from napictl.units import MS, SECOND, parse_count, parse_wait

if TYPE_CHECKING:
    from napictl.monitor.watch import Reading, Watch


def _parse_interval(text: str) -> int:
    interval = parse_wait(text)
    if interval < 10 * MS:
        raise BadInput("the kernel counts CPU time in steps of 10ms", "give 10ms or more")
    return interval


def _parse_reports(text: str) -> int:
    count = parse_count(text)
    if not 0 < count < 2**31:
        raise BadInput(f"it must be from 1 to {2**31 - 1}", "leave it out to run until stopped")
    return count


@click.command("top", epilog="Example: napictl top eth0 --interval 0.5")
@options.interfaces()
@options.time_option("--interval", "Time between reports; 1s by default.", _parse_interval)
@click.option(
    "--count", metavar="N", callback=options.parsed_by(_parse_reports), help="End after N reports."
)
@options.netns
@options.json
def command(
    names: tuple[str, ...],
    interval: int | None,
    count: int | None,
    netns: str | None,
    as_json: bool,
) -> None:
    """Watch each RX queue's packets, interrupts and CPU use.

    Without a name: every device that has a NAPI. IRQ suspension is at work when, under load,
    the busy-polled share nears 100% and interrupts cease. That share is the whole network
    namespace's. A - means unknown.

    Keys: q quits, s puts the busiest queues first, and arrows scroll. A pipe gets one report
    after another; with --json, one on each line.
    """
    with suppress(signals.Stop):  # the ordinary way to end it
        from napictl.cli.session import open_host
        from napictl.monitor.watch import Watch
        from napictl.render.top_terminal import can_redraw

        with open_host(netns) as host:
            watch = Watch(host, names)
            if can_redraw() and not as_json:
                _redraw(watch, interval or SECOND, count)
            else:
                _append(watch, interval or SECOND, count, as_json)


def _append(watch: Watch, interval: int, count: int | None, as_json: bool) -> None:
    from napictl.render.output import print_json, print_lines
    from napictl.render.top import report_lines
    from napictl.render.top_json import reading_document

    for reading in islice(_readings(watch, interval, _sleep_until), count):
        if as_json:
            is_read = print_json(reading_document(reading), one_line=True)
        else:
            is_read = print_lines(report_lines(reading))
        if not is_read:
            return


def _redraw(watch: Watch, interval: int, count: int | None) -> None:
    from napictl.render.output import print_lines
    from napictl.render.top import report_lines
    from napictl.render.top_live import LiveView
    from napictl.render.top_terminal import full_screen

    with full_screen() as terminal:
        view = LiveView(terminal, watch.blank(), interval)
        for reading in islice(_readings(watch, interval, view.attend_until), count):
            view.add(reading)
    if not view.closed:  # --count ran out, and its result went with the screen
        print_lines(report_lines(view.reading))


def _readings(watch: Watch, interval: int, wait_until: Callable[[int], bool]) -> Iterator[Reading]:
    """One for each interval, for as long as the wait says to go on."""
    due = time.monotonic_ns() + interval
    while wait_until(due):
        yield watch.read()
        # After a stall, don't catch up with windows too short to mean anything.
        due = max(due + interval, time.monotonic_ns() + interval // 2)


def _sleep_until(due: int) -> bool:
    time.sleep(max(due - time.monotonic_ns(), 0) / SECOND)
    return True
