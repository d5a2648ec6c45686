import click


@click.command("expire", hidden=True)
@click.argument("token", default="")
@click.option("--now", is_flag=True)
@click.option("--detach", is_flag=True)
def command(token: str, now: bool, detach: bool) -> None:
    """The timer behind --revert-after. Not public."""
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
