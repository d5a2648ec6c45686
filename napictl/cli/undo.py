import click

from napictl import signals
from napictl.cli import options


@click.command("undo", epilog="Example: napictl undo --dry-run")
@click.option("--discard", is_flag=True, help="Drop the transaction, but restore nothing.")
@options.dry_run
@options.json
def command(discard: bool, dry_run: bool, as_json: bool) -> None:
    """Take back the newest transaction; run it again for the one before."""
    from napictl.cli.sources import open_host
    from napictl.engine.undo import discard_damaged, rehearse_undo, undo
    from napictl.render.output import say
    from napictl.render.plans import print_changes
    from napictl.state.journal import Journal

    done = ("discard", "discarded") if discard else ("undo", "undid")
    verb, journal = f"dry run: would {done[0]}" if dry_run else done[1], Journal()
    with signals.deferred() as arrived, open_host(warn=False) as host:
        if discard and (damaged := discard_damaged(journal, dry_run)):
            say("note", f"{verb} what is damaged, and no transaction besides: {', '.join(damaged)}")
            print_changes([], as_json, {"dry_run": dry_run, "transaction": None})
            return
        undone = (
            rehearse_undo(host, journal) if dry_run else undo(host, journal, discard, arrived.check)
        )
        say("note", f"{verb} transaction {undone.transaction.id}: {undone.transaction.command}")
        for notice in undone.notices:
            say(*notice)
        extra = {"dry_run": dry_run, "transaction": undone.transaction.id}
        print_changes([] if discard else undone.changes, as_json, extra)
