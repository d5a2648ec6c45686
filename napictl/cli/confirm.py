import click

from napictl.cli import options


@click.command("confirm", epilog="Example: ssh server napictl confirm")
@options.dry_run
@options.json
def command(dry_run: bool, as_json: bool) -> None:
    """Keep the change that --revert-after would take back."""
    from napictl.cli.session import print_changes
    from napictl.journal.store import Journal
    from napictl.transactions.undo import confirm, confirmable

    pending = confirmable(Journal()) if dry_run else confirm(Journal())
    extra = {"dry_run": dry_run, "transaction": pending.transaction}
    verb = "Would confirm" if dry_run else "Confirmed"
    print_changes([], as_json, extra, if_none=f"{verb} transaction {pending.transaction}.")
