import click

from napictl.cli import options


@click.command("status", epilog="Example: napictl status --json")
@options.json
def command(as_json: bool) -> None:
    """Show the daemon, overrides, a pending revert, and what undo can take back."""
    from napictl.cli.sources import open_host
    from napictl.discover.survey import Survey
    from napictl.render.output import print_json, print_lines
    from napictl.render.status import Status, status_document, status_lines
    from napictl.state.daemon import daemon_status
    from napictl.state.journal import Journal

    with open_host() as host:
        journal, has_ended = Journal(), Survey(host).has_ended
        state = journal.state().without(lambda item: has_ended(item.subject))
    status = Status(daemon_status(journal), state, journal.deadline(), journal.transactions()[::-1])
    if as_json:
        print_json(status_document(status))
    else:
        print_lines(status_lines(status))
