import click


@click.command("expire", hidden=True)
@click.argument("token", default="")
@click.option("--now", is_flag=True)
@click.option("--detach", is_flag=True)
def command(token: str, now: bool, detach: bool) -> None:
    """The timer behind --revert-after. Not public."""
    from napictl.host import timer
    from napictl.journal.store import Journal
    from napictl.transactions.undo import expire, expire_now

    if detach:
        timer.detach()
    if undone := expire_now(Journal()) if now else expire(Journal(), token):
        from napictl.cli.session import print_changes
        from napictl.render.output import say

        say("warning", f"reverted, as nobody confirmed it: {undone.transaction.command}")
        print_changes(undone.changes, as_json=False, extra={})
