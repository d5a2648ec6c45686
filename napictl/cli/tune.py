"""`tune`: its options, and the load command that follows `--`."""

from collections.abc import Callable
from pathlib import Path

import click

from napictl.cli import app_options, candidates, options
from napictl.cli.options import F
from napictl.core.cpuset import IdList
from napictl.core.errors import BadInput, quoted, suggest
from napictl.core.presets import Preset, parse_preset
from napictl.core.units import SECOND, parse_count, wait_parser

_GOALS = ("latency", "throughput", "cpu", "balanced")
_EXAMPLE = "napictl tune eth0 --unit nginx -- ssh gen wrk -L -d10s http://web/"
_LOAD = "load command"  # its key in the context
_TIMEOUT = 120 * SECOND
_parse_timeout = wait_parser(1, "that leaves no time to run", "give a longer time, such as 60s")


class _Tune(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Split off the load command at `--`, so that a mistyped interface is never run."""
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_LOAD] = args[end + 1 :]
        if not (ctx.meta[_LOAD] or ctx.resilient_parsing or {*args} & {*ctx.help_option_names}):
            raise BadInput("the load command is missing: it follows --", f"try '{_EXAMPLE}'")
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


def _parse_presets(text: str) -> list[Preset]:
    return [parse_preset(name) for name in text.split(",")]


def _parse_goal(text: str) -> str:
    if (goal := text.strip().lower()) not in _GOALS:
        hint = suggest(goal, _GOALS, f"write one of {'|'.join(_GOALS)}")
        raise BadInput(f"{quoted(text)} is not a goal", hint)
    return goal


def _count_option(
    name: str, default: int, lowest: int, highest: int, help: str
) -> Callable[[F], F]:
    def parse(text: str) -> int:
        if not lowest <= (number := parse_count(text)) <= highest:
            raise BadInput(f"{quoted(text)} is out of range", f"give {lowest} to {highest}")
        return number

    return click.option(
        name,
        metavar="N",
        default=str(default),
        callback=options.parsed_by(parse),
        help=f"{help} ({default}).",
    )


@click.command("tune", cls=_Tune, epilog=f"Example: {_EXAMPLE}")
@options.interfaces(required=True)
@app_options.program
@options.queues
@options.list_option(
    "--presets",
    "The presets to compare.",
    _parse_presets,
    metavar="A,B",
    shell_complete=candidates.presets,
)
@click.option(
    "--goal",
    metavar="GOAL",
    default="balanced",
    callback=options.parsed_by(_parse_goal),
    shell_complete=candidates.among(_GOALS),
    help="latency, throughput, cpu or balanced (the default).",
)
@_count_option("--rounds", 5, 1, 100, "Runs of COMMAND under each preset")
@_count_option("--warm-ups", 1, 0, 100, "Unmeasured runs before the first round")
@options.time_option("--timeout", "Fail if a run takes longer (2min).", _parse_timeout)
@_count_option("--scale", 1, 1, 1000, "Multiply the presets' timeouts, for a slow host")
@click.option(
    "--output",
    metavar="FILE",
    type=click.Path(readable=False, path_type=Path),
    help="Write the recommendation as a profile.",
)
@options.writing
def command(
    names: tuple[str, ...],
    pid: int | None,
    unit: str | None,
    queues: IdList | None,
    presets: list[Preset] | None,
    goal: str,
    rounds: int,
    warm_ups: int,
    timeout: int | None,
    scale: int,
    output: Path | None,
    dry_run: bool,
    netns: str | None,
    snapshot: str | None,
    as_json: bool,
) -> None:
    """Run COMMAND as the load under each preset, compare, and restore the settings."""
    from napictl.cli.sources import open_host, wanted_state
    from napictl.engine.surveys import survey_for_planning
    from napictl.state.journal import Journal
    from napictl.tune.candidates import set_up
    from napictl.tune.experiment import Method
    from napictl.tune.load import require_program
    from napictl.tune.profile import require_writable
    from napictl.tune.run import tune

    argv = click.get_current_context().meta[_LOAD]
    method = Method(argv, rounds, warm_ups, timeout or _TIMEOUT, goal)
    if snapshot is None:
        require_program(method.argv)
    elif not dry_run:
        raise BadInput("a snapshot cannot be changed", "add --dry-run, or drop --from")
    if output:
        require_writable(output)
    app = app_options.app_key(pid, unit, snapshot)
    with open_host(netns, snapshot) as host:
        survey = survey_for_planning(host, Journal())
        setup = set_up(survey, names, queues, app, presets, scale, wanted_state(snapshot))
        tune(survey, setup, method, output, dry_run, as_json)
