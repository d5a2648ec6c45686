"""The verbs that take transactions back, keep them or list them."""

from typing import Any

import click

from napictl.cli import options
from napictl.host import signals


@click.command("undo", epilog="Example: napictl undo --dry-run")
@click.option(
    "--discard", is_flag=True, help="Forget the transaction without restoring its values."
)
@options.dry_run
@options.json
def undo_command(discard: bool, dry_run: bool, as_json: bool) -> None:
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


@click.command("confirm", epilog="Example: ssh server napictl confirm")
@options.dry_run
@options.json
def confirm_command(dry_run: bool, as_json: bool) -> None:
    """Keep the changes that --revert-after would take back."""
    from napictl.cli.sources import open_host
    from napictl.engine.deadline import confirm, confirmable
    from napictl.render.plans import print_changes
    from napictl.state.journal import Journal

    with open_host(warn=False) as host:
        deadline = confirmable(Journal()) if dry_run else confirm(host, Journal())
    extra = {"dry_run": dry_run, "transaction": deadline.transaction}
    verb = "Would confirm" if dry_run else "Confirmed"
    joined = " and all since" * any(n > deadline.transaction for n in Journal().numbers())
    print_changes([], as_json, extra, if_none=f"{verb} transaction {deadline.transaction}{joined}.")


@click.command("expire", hidden=True)
@click.argument("token", default="")
@click.option("--now", is_flag=True)
@click.option("--detach", is_flag=True)
def expire_command(token: str, now: bool, detach: bool) -> None:
    """Revert unconfirmed transactions at their deadline. Internal: --revert-after runs it."""
    from napictl.cli.sources import open_host
    from napictl.engine.deadline import expire
    from napictl.host import timer
    from napictl.state.journal import Journal

    if detach:
        timer.detach()
    with open_host(warn=False) as host:
        undone = expire(host, Journal(), None if now else token)
    if undone:
        from napictl.render.output import say
        from napictl.render.plans import print_changes

        say("warning", f"reverted, as nobody confirmed it: {undone.transaction.command}")
        for notice in undone.notices:
            say(*notice)
        print_changes(undone.changes, as_json=False, extra={})


@click.command("reset", epilog="Example: napictl reset eth0")
@options.interfaces()
@options.writing
def reset_command(names: tuple[str, ...], **rest: Any) -> None:
    """Return to the values from before napictl first changed them in this boot.

    Without IFACE, it resets every device and program that napictl changed. The daemon doesn't put
    the profiles' values back until the next apply without FILE.
    """
    from napictl.cli.transact import transact
    from napictl.engine.commands import reset
    from napictl.state.journal import Journal

    # A snapshot carries no journal, so napictl has changed nothing there.
    transact(reset(names, list if rest["snapshot"] else Journal().originals), **rest)


@click.command("status", epilog="Example: napictl status --json")
@options.json
def status_command(as_json: bool) -> None:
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
