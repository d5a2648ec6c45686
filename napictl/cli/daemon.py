"""`daemon`: its options and its log."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import click

from napictl.cli import options
from napictl.core.errors import Failure
from napictl.core.units import SECOND, wait_parser

if TYPE_CHECKING:
    from napictl.daemon.reports import LogEntry

# A change that the kernel doesn't announce is repaired within 10 s, the repair itself included.
INTERVAL_NS = 7 * SECOND
_parse_interval = wait_parser(SECOND // 10, "that would keep a CPU busy", "give 100ms or more")


@click.command("daemon", epilog="Example: systemctl enable --now napictl")
@options.files
@options.time_option("--interval", "Look for changed settings this often (7s).", _parse_interval)
@options.dry_run
@options.netns
@options.json
def command(
    files: tuple[str, ...], interval: int | None, dry_run: bool, netns: str | None, as_json: bool
) -> None:
    """Keep the profiles, overrides and holds in force.

    With FILE, read those files instead of the profile folders. SIGHUP reads the profiles again, and
    SIGTERM ends the daemon and leaves the settings as they are.
    """
    from napictl.daemon.loop import Options, run
    from napictl.host.live import LiveHost
    from napictl.state.journal import Journal

    chosen = Options(files, (interval or INTERVAL_NS) / SECOND, dry_run)
    with LiveHost.named(netns) as host:
        run(host, Journal(), chosen, partial(_log, as_json))


def _log(as_json: bool, entry: "LogEntry") -> None:
    """Log an event as a line of JSON, or to systemd's journal, or else to standard error."""
    from napictl.host.systemd import log_to_journal
    from napictl.render.documents import change_document
    from napictl.render.output import print_json, printable, say

    if as_json:
        changes = [change_document(change) for change in entry.changes]
        with suppress(Failure):  # a full disk is no reason to stop repairing
            print_json(entry._asdict() | {"changes": changes}, one_line=True)
        return
    fields = {
        "NAPICTL_EVENT": entry.event,
        "NAPICTL_TARGET": printable(entry.target or ""),
        "NAPICTL_SETTINGS": " ".join(dict.fromkeys(change.setting for change in entry.changes)),
    }
    fields = {name: value for name, value in fields.items() if value}
    if not log_to_journal(entry.level, printable(entry.message), fields):
        say(entry.level, entry.message)
