"""`doctor`: running the checks, and printing their findings."""

import click

from napictl.cli import app_options, options
from napictl.core.errors import EXIT_FINDINGS


@click.command("doctor", epilog="Example: napictl doctor eth0 --unit memcached")
@options.interfaces()
@app_options.program
@options.reading
def command(
    names: tuple[str, ...],
    pid: int | None,
    unit: str | None,
    netns: str | None,
    snapshot: str | None,
    as_json: bool,
) -> int:
    """Say what is wrong and what fixes it. Changes nothing.

    Without IFACE, it checks every device that has a NAPI; without --pid or --unit, every program in
    the network namespace. Under load, it measures whether IRQ suspension works. Exits with 3 if it
    finds an error or a warning.
    """
    from napictl.cli.sources import open_host
    from napictl.doctor.examine import examine
    from napictl.engine.surveys import survey_for_planning
    from napictl.render.findings import finding_document, finding_lines
    from napictl.render.output import print_json, print_lines
    from napictl.state.journal import Journal

    key = app_options.app_key(pid, unit, snapshot)
    with open_host(netns, snapshot) as host:
        findings = examine(survey_for_planning(host, Journal()), Journal(), names, key)
    if as_json:
        print_json({"findings": [finding_document(finding) for finding in findings]})
    else:
        print_lines(finding_lines(findings))
    return EXIT_FINDINGS if any(finding.severity != "info" for finding in findings) else 0
