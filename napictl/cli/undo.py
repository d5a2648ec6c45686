import click

from napictl import signals
from napictl.cli import options


@click.command("undo", epilog="Example: napictl undo --dry-run")
@click.option("--discard", is_flag=True, help="Drop the transaction, but restore nothing.")
@options.dry_run
@options.json
def command(discard: bool, dry_run: bool, as_json: bool) -> None:
    """Take back the newest transaction; run it again for the one before."""
    from napictl.cli.session import print_changes
    from napictl.journal.store import Journal
    from napictl.render.output import say
    from napictl.transactions.undo import rehearse_undo, undo

    done = ("discard", "discarded") if discard else ("undo", "undid")
    verb = f"dry run: would {done[0]}" if dry_run else done[1]
    with signals.deferred() as arrived:
        undone = rehearse_undo(Journal()) if dry_run else undo(Journal(), discard, arrived.check)
        say("note", f"{verb} transaction {undone.transaction.id}: {undone.transaction.command}")
        for name in undone.gone:
            say("note", f"{name} is gone, and its values with it")
        extra = {"dry_run": dry_run, "transaction": undone.transaction.id}
        print_changes([] if discard else undone.changes, as_json, extra)
