"""The options that name a program."""

from contextlib import suppress

import click

from napictl.cli import candidates
from napictl.cli.options import F, parsed_by
from napictl.core.errors import BadInput, Failure, quoted
from napictl.core.keys import AppKey, UnitKey
from napictl.core.units import parse_count
from napictl.profile.model import parse_cgroup, parse_unit

_HIGHEST_PID = 2**22


def _parse_pid(text: str) -> int:
    pid = parse_count(text)
    if not 0 < pid <= _HIGHEST_PID:
        raise BadInput(f"{quoted(text)} is not a PID", "see 'ps -e'")
    return pid


def _units(ctx: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
    from napictl.host.live import LiveHost
    from napictl.server.units import running_units

    return candidates.among(running_units(LiveHost()))(ctx, parameter, incomplete)


pid = click.option(
    "--pid", metavar="PID", callback=parsed_by(_parse_pid), help="The program, by its process id."
)
unit = click.option(
    "--unit",
    metavar="UNIT",
    callback=parsed_by(lambda text: (parse_cgroup if text[:1] == "/" else parse_unit)(text)),
    shell_complete=_units,
    help="The program, by unit, glob of units or /cgroup.",
)


def program(function: F) -> F:
    """Add --pid and --unit to a command."""
    return pid(unit(function))


def required_key(
    pid: int | None, unit: str | None, snapshot: str | None = None, children: bool = False
) -> AppKey:
    """Like `app_key`, but raise BadInput if the options name no program."""
    if key := app_key(pid, unit, snapshot, children):
        return key
    raise BadInput("no program given", "add --unit UNIT or --pid PID")


def app_key(
    pid: int | None, unit: str | None, snapshot: str | None = None, children: bool = False
) -> AppKey | None:
    """Return the key of the program that --pid or --unit names; None if neither is given.

    If a PID was enabled together with its children, it still stands for them all.
    """
    if pid is None and unit is None:
        return None
    if pid is not None and unit is not None:
        raise BadInput("--pid and --unit exclude each other", "give one of them")
    if snapshot is not None:
        raise BadInput("a snapshot records no processes", "drop --from, or --pid and --unit")
    if pid is None:
        return UnitKey(str(unit))
    from napictl.host.live import LiveHost
    from napictl.server.apps import key_of_pid
    from napictl.state.journal import Journal

    key = key_of_pid(LiveHost(), pid)
    with suppress(Failure):
        stored = (item.subject for item in Journal().state().overrides if not item.hold)
        children = children or key._replace(with_children=True) in stored
    return key._replace(with_children=children)
