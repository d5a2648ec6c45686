from typing import Any

import click

from napictl.cli import options


@click.command("reset", epilog="Example: napictl reset eth0")
@options.interfaces()
@options.writing
def command(names: tuple[str, ...], **rest: Any) -> None:
    """Return to the values from before napictl first changed them in this boot.

    Without a name: every device and program that it changed.
    """
    from napictl.cli.session import transact
    from napictl.journal.store import Journal
    from napictl.plan.reset import reset

    # A snapshot carries no journal, so napictl has changed nothing there.
    transact(reset(names, list if rest["snapshot"] else Journal().originals), resets=True, **rest)
