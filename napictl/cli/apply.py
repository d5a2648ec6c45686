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
    from napictl.changes import Rank
    from napictl.cli.session import open_host, read_profile, transact
    from napictl.plan.profiles import ProfileRequest
    from napictl.plan.staged import as_trial
    from napictl.transactions.waiting import wait_for_devices

    if files and staged is not None:
        raise BadInput("FILE and --staged exclude each other", "give one of them")
    lift = [Rank.HOLD, Rank.OVERRIDE] if clear_overrides else [] if files else [Rank.HOLD]
    request = ProfileRequest(read_profile(files, staged), bool(files), lift, device)
    if wait is not None and rest["snapshot"] is None:
        with open_host(rest["netns"]) as host:
            wait_for_devices(host, request, wait)
    transact(as_trial(request) if staged else request, applies_profiles=not files, **rest)
