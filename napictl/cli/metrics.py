import click

from napictl.cli import options


@click.command(
    "metrics",
    epilog="\b\nExample, in the folder of node_exporter's textfile collector:\n"
    "  napictl metrics > napictl.tmp && mv napictl.tmp napictl.prom",
)
@options.netns
@options.json
def command(netns: str | None, as_json: bool) -> None:
    """Print settings, counters, drift and the daemon's state in Prometheus's text format.

    What is unknown is left out. A broken profile is a warning and a metric, not an error.
    """
    from napictl.cli.session import open_host
    from napictl.discover.survey import Survey
    from napictl.journal.store import Journal
    from napictl.monitor.counters import Sampler
    from napictl.monitor.health import read_health
    from napictl.render import output
    from napictl.render.metrics import exposition, families, metrics_document

    with open_host(netns) as host:
        survey = Survey(host)
        sample = Sampler(survey, survey.receiving().devices).take()
        health = read_health(survey, Journal())
    for problem in health.problems:
        output.say("warning", problem)
    found = families(sample, health, netns)
    if as_json:
        output.print_json(metrics_document(found))
    else:
        output.print_text(exposition(found))
