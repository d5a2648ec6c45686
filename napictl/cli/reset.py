from typing import Any

import click

from napictl.cli import options


@click.command("reset", epilog="Example: napictl reset eth0")
@options.interfaces()
@options.writing
def command(names: tuple[str, ...], **rest: Any) -> None:
    """Return to the values from before napictl first changed them in this boot.

    Without a name: every device and program that it changed. The daemon leaves them so until the
    next plain apply.
    """
    from napictl.cli.transact import transact
    from napictl.engine.commands import reset
    from napictl.state.journal import Journal

    # A snapshot carries no journal, so napictl has changed nothing there.
    transact(reset(names, list if rest["snapshot"] else Journal().originals), **rest)
