"""`top`: its options, and the choice between the live view, plain reports and JSON."""

from contextlib import closing, suppress
from itertools import islice

import click

from napictl.cli import options
from napictl.core.errors import BadInput
from napictl.core.units import MS, SECOND, parse_count, wait_parser
from napictl.host import signals

_parse_interval = wait_parser(
    10 * MS, "the kernel counts CPU time in steps of 10ms", "give 10ms or more"
)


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
    """Watch each RX queue's packets, interrupts, waits and CPU use.

    Without IFACE, it shows every device that has a NAPI. IRQ suspension is working when, under
    load, the busy-polled share nears 100%, interrupts and timer polls stop, and waits stay far
    below the suspend timeout. A dash means unknown.

    Keys: q quits, s puts the busiest queues first, and arrows scroll. A pipe gets one report after
    another; with --json, one on each line.
    """
    with suppress(signals.Stop):  # the ordinary way to end it
        from napictl.cli.sources import open_host
        from napictl.render.output import print_json, print_lines
        from napictl.top.document import report_document
        from napictl.top.rows import report_lines
        from napictl.top.terminal import can_redraw
        from napictl.top.watch import Watch

        with open_host(netns) as host, closing(Watch(host, names)) as watch:
            interval = interval or SECOND
            if can_redraw() and not as_json:
                from napictl.top.view import show_live

                show_live(watch, interval, count)
                return
            for report in islice(watch.every(interval), count):
                if as_json:
                    is_read = print_json(report_document(report), one_line=True)
                else:
                    is_read = print_lines(report_lines(report))
                if not is_read:
                    return
