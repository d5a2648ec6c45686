"""The verbs that print a document for another program to read."""

import click

from napictl.cli import options

# We ship our own completion scripts, as click's differ between its versions, and break on `=` and
# `:` in a word. All three use click's protocol for zsh, which is the same in every version: three
# lines for each candidate, with its kind, its text, and its help or `_`.
_SCRIPTS = {"bash": "napictl.bash", "zsh": "_napictl", "fish": "napictl.fish"}


@click.command(
    "metrics",
    epilog="\b\nExample, in the folder of node_exporter's textfile collector:\n"
    "  napictl metrics > napictl.tmp && mv napictl.tmp napictl.prom",
)
@options.netns
@options.json
def metrics_command(netns: str | None, as_json: bool) -> None:
    """Print settings, counters, drift and the daemon's state in Prometheus's text format.

    What is unknown is left out. A broken profile is a warning and a metric, not an error.
    """
    from napictl.cli.sources import open_host
    from napictl.engine.drift import read_drift
    from napictl.engine.surveys import survey_from_records
    from napictl.monitor.counters import Sampler
    from napictl.render import output
    from napictl.render.metrics import exposition, families
    from napictl.state.daemon import daemon_status, measured_waits
    from napictl.state.journal import Journal

    with open_host(netns) as host:
        survey = survey_from_records(host, Journal())
        sample = Sampler(survey, survey.receiving().devices).take()
        drift = read_drift(survey, Journal())
    blocks = (obstacle.error for obstacle in drift.plan.obstacles if not obstacle.pending)
    failures = filter(None, (drift.profile_error, drift.journal_error, *blocks))
    for problem in dict.fromkeys(f"{failure.message}; {failure.hint}" for failure in failures):
        output.say("warning", problem)
    daemon = daemon_status(Journal())
    found = families(sample, drift, daemon, measured_waits(Journal()) if daemon else {}, netns)
    if as_json:
        output.print_json({"metrics": found})
    else:
        output.print_text(exposition(found))


@click.command("snapshot", epilog="Example: napictl snapshot > host.json")
@click.option("--macs", is_flag=True, help="Keep the permanent MAC addresses.")
@options.netns
@options.json
def snapshot_command(macs: bool, netns: str | None, as_json: bool) -> None:
    """Record this host's NICs, IRQs and CPUs as JSON, for --from and for bug reports.

    It holds no IP addresses, host names or command lines.
    """
    import json

    from napictl.cli.sources import open_host
    from napictl.discover.snapshot import record
    from napictl.render.output import print_text

    with open_host(netns) as host:
        print_text(json.dumps(record(host, macs), indent=1) + "\n")


@click.command("completion", epilog='Example: eval "$(napictl completion bash)"')
@click.argument("shell", type=click.Choice(list(_SCRIPTS)))
def completion_command(shell: str) -> None:
    """Print a shell's completion script."""
    from importlib.resources import files

    from napictl.render.output import print_text

    print_text((files("napictl") / "completions" / _SCRIPTS[shell]).read_text("utf-8"))
