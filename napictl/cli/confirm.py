import click

from napictl.cli import options


@click.command("confirm", epilog="Example: ssh server napictl confirm")
@options.dry_run
@options.json
def command(dry_run: bool, as_json: bool) -> None:
    """Keep the changes that --revert-after would take back."""
    from napictl.cli.sources import open_host
    from napictl.engine.deadline import confirm, confirmable
    from napictl.render.plans import print_changes
    from napictl.state.journal import Journal

    with open_host(warn=False) as host:
        deadline = confirmable(Journal()) if dry_run else confirm(host, Journal())
    extra = {"dry_run": dry_run, "transaction": deadline.transaction}
    verb = "Would confirm" if dry_run else "Confirmed"
    print_changes([], as_json, extra, if_none=f"{verb} transaction {deadline.transaction}.")
