"""Options that several verbs share."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import click

from napictl.cli import candidates
from napictl.core.commands import CONFIRM, NETNS, NetnsOption
from napictl.core.cpuset import parse_list
from napictl.core.errors import BadInput
from napictl.core.presets import Preset, parse_preset, with_preset
from napictl.core.settings import Setting
from napictl.core.units import SECOND, parse_wait, wait_parser

F = TypeVar("F", bound=Callable[..., Any])
Callback = Callable[[click.Context, click.Parameter, Any], Any]


def parsed_by(parse: Callable[[str], Any]) -> Callback:
    """Return a click callback that parses an option's text, after joining a repeated option's."""

    def callback(ctx: click.Context, parameter: click.Parameter, text: Any) -> Any:
        if text is None or text == () or ctx.resilient_parsing:
            return None
        try:
            return parse(",".join(text) if isinstance(text, tuple) else text)
        except BadInput as error:
            raise BadInput(f"{parameter.opts[0]}: {error.message}", error.hint) from None

    return callback


def list_option(
    name: str, help: str, parse: Callable[[str], Any] = parse_list, **more: Any
) -> Callable[[F], F]:
    """Make an option that takes a comma-separated list, and may be repeated."""
    more.setdefault("metavar", "LIST")
    return click.option(name, multiple=True, callback=parsed_by(parse), help=help, **more)


def time_option(name: str, help: str, parse: Callable[[str], int] = parse_wait) -> Callable[[F], F]:
    """Make an option that takes a time to wait, and gives it in nanoseconds."""
    return click.option(name, metavar="T", callback=parsed_by(parse), help=help)


def setting_options(settings: Sequence[Setting]) -> Callable[[F], F]:
    """Add an option for each setting. The command receives each under the setting's identifier."""

    def decorate(function: F) -> F:
        for setting in reversed(settings):
            function = click.option(
                f"--{setting.name}",
                metavar=setting.metavar,
                callback=parsed_by(partial(_parse_setting, setting)),
                shell_complete=candidates.among(setting.choices or setting.words),
                help=setting.help,
            )(function)
        return function

    return decorate


def given_values(
    settings: Sequence[Setting], preset: Preset | None, arguments: dict[str, Any]
) -> dict[str, Any]:
    """Remove the settings' options from `arguments`, and return their values over the preset's.

    Raises BadInput if that leaves nothing to set.
    """
    values = with_preset(settings, preset, {s.name: arguments.pop(s.identifier) for s in settings})
    if not values:
        command = click.get_current_context().command_path
        raise BadInput("nothing to set", f"give --preset or a value; see '{command} --help'")
    return values


def _parse_setting(setting: Setting, text: str) -> Any:
    value = setting.parse(text)
    if doubt := setting.doubt(text):
        from napictl.render.output import say

        say("warning", doubt)
    return value


_parse_deadline = wait_parser(
    SECOND // 10, "that leaves no time to confirm", "give a longer time, such as 60s"
)


def _remember_json(ctx: click.Context, _parameter: click.Parameter, wanted: bool) -> bool:
    """Record --json, so that an error is printed as JSON too."""
    if ctx.obj is not None:
        ctx.obj.json = wanted
    return wanted


def _remember_netns(
    _ctx: click.Context, _parameter: click.Parameter, text: str | None
) -> str | None:
    """Record --netns, so that every command that is printed from now on names the namespace."""
    if text is not None:
        from napictl.host.netns import NAMED

        is_pid = text.isdigit() and not os.path.exists(f"{NAMED}/{text}")
        path = f"/proc/{text}/ns/net" if is_pid else text if "/" in text else None
        NETNS.set(NetnsOption(text, path))
    return text


def interfaces(required: bool = False, metavar: str = "IFACE") -> Callable[[F], F]:
    """Add the IFACE arguments, which the command receives as `names`."""
    return click.argument(
        "names",
        nargs=-1,
        required=required,
        metavar=f"{metavar}..." if required else f"[{metavar}...]",
        shell_complete=candidates.interfaces,
    )


files = click.argument("files", nargs=-1, metavar="[FILE...]", shell_complete=candidates.profiles)
json = click.option("--json", "as_json", is_flag=True, callback=_remember_json, help="Print JSON.")
dry_run = click.option("--dry-run", "-n", is_flag=True, help="Only say what would change.")
netns = click.option(
    "--netns",
    metavar="NAME",
    is_eager=True,
    callback=_remember_netns,
    shell_complete=candidates.namespaces,
    help="A network namespace's name, PID or path.",
)
snapshot = click.option(
    "--from",
    "snapshot",
    metavar="SNAPSHOT",
    type=click.Path(readable=False, allow_dash=True),
    help="Read a snapshot instead of this host.",
)
preset = click.option(
    "--preset",
    metavar="NAME",
    callback=parsed_by(parse_preset),
    shell_complete=candidates.presets,
    help="Start from a preset's values.",
)
queues = list_option("--queues", "Only these RX queues.", shell_complete=candidates.queues)
revert_after = time_option(
    "--revert-after", f"Undo after T, unless you run '{CONFIRM}'.", _parse_deadline
)


def reading(function: F) -> F:
    """Add --netns, --from and --json: the options of a verb that reports on a host."""
    return netns(snapshot(json(function)))


def writing(function: F) -> F:
    """Add the options of a verb that changes a host: --dry-run, and those of `reading`."""
    return dry_run(reading(function))
