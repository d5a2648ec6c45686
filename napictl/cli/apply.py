from typing import Any

import click

from napictl.cli import candidates, options
from napictl.errors import BadInput


@click.command("apply", epilog="Example: napictl apply --revert-after 60")
@options.files
@click.option(
    "--staged",
    metavar="FILE",
    shell_complete=candidates.profiles,
    help="As if FILE were in /etc/napictl.d.",
)
@options.time_option("--wait", "Wait this long for devices to come up.")
@click.option("--clear-overrides", is_flag=True, help="Let the profiles win again.")
@click.option(
    "--device",
    multiple=True,
    metavar="IFACE",
    shell_complete=candidates.interfaces,
    help="Only this interface; may be repeated.",
)
@options.revert_after
@options.writing
def command(
    files: tuple[str, ...],
    staged: str | None,
    wait: int | None,
    clear_overrides: bool,
    device: tuple[str, ...],
    **rest: Any,
) -> None:
    """Put the profiles in force.

    FILE replaces the profile folders, and its values become overrides.
    """
    from napictl.cli.sources import open_host, read_profile
    from napictl.cli.transact import transact
    from napictl.engine.apply import apply, wait_for_devices

    if files and staged is not None:
        raise BadInput("FILE and --staged exclude each other", "give one of them")
    profile = read_profile(files, staged)
    if wait is not None and rest["snapshot"] is None:
        with open_host(rest["netns"], warn=False) as host:
            wait_for_devices(host, profile, device, wait)
    transact(apply(profile, device, bool(files), clear_overrides, staged), **rest)
