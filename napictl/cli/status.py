import click

from napictl.cli import options


@click.command("status", epilog="Example: napictl status --json")
@options.json
def command(as_json: bool) -> None:
    """Show the daemon, overrides, a pending revert, and what undo can take back."""
    from napictl.cli.session import warn_of_unfinished
    from napictl.journal.daemon import daemon_state
    from napictl.journal.store import Journal
    from napictl.render.output import print_json, print_lines
    from napictl.render.status import Status, status_document, status_lines

    warn_of_unfinished()
    journal = Journal()
    transactions = (journal.transaction(n) for n in reversed(journal.transaction_ids()))
    status = Status(
        daemon_state(journal),
        journal.intent().outranking(),
        journal.pending(),
        [transaction for transaction in transactions if transaction],
    )
    if as_json:
        print_json(status_document(status))
    else:
        print_lines(status_lines(status))
