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

    Without a name: every device that has a NAPI. Without --pid or --unit: every program in the
    network namespace. Under load, it measures whether suspension works. Exits with 3 after an error
    or a warning.
    """
    from napictl.cli.sources import open_host
    from napictl.discover.survey import Survey
    from napictl.doctor.examine import examine
    from napictl.render.findings import finding_lines
    from napictl.render.hints import in_namespace
    from napictl.render.output import print_json, print_lines

    key = app_options.app_key(pid, unit, snapshot)
    with open_host(netns, snapshot) as host:
        findings = examine(Survey(host), names, key)
    findings = [f._replace(fix=f.fix and in_namespace(f.fix, netns)) for f in findings]
    if as_json:
        print_json({"findings": [finding._asdict() for finding in findings]})
    else:
        print_lines(finding_lines(findings))
    return EXIT_FINDINGS if any(finding.severity != "info" for finding in findings) else 0
