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
    from napictl.cli.sources import open_host
    from napictl.discover.survey import Survey
    from napictl.engine.drift import read_drift
    from napictl.monitor.counters import Sampler
    from napictl.render import output
    from napictl.render.metrics import exposition, families, metrics_document
    from napictl.state.daemon import daemon_status
    from napictl.state.journal import Journal

    with open_host(netns) as host:
        survey = Survey(host)
        sample = Sampler(survey, survey.receiving().devices).take()
        drift = read_drift(survey, Journal())
    blocks = (obstacle.error for obstacle in drift.plan.obstacles if not obstacle.pending)
    failures = filter(None, (drift.profile_error, drift.journal_error, *blocks))
    for problem in dict.fromkeys(f"{failure.message}; {failure.hint}" for failure in failures):
        output.say("warning", problem)
    found = families(sample, drift, daemon_status(Journal()), netns)
    if as_json:
        output.print_json(metrics_document(found))
    else:
        output.print_text(exposition(found))
