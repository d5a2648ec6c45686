"""`napictl show`."""

import click

from napictl.cli import options
from napictl.core.commands import napictl


@click.command("show", epilog="Example: napictl show eth0 --wide")
@options.interfaces()
@click.option("--all", "-a", "unfold", is_flag=True, help="One row per queue, and every setting.")
@click.option("--wide", "-w", is_flag=True, help="Add RPS, XPS, threads' CPUs and other vectors.")
@options.reading
def command(
    names: tuple[str, ...],
    unfold: bool,
    wide: bool,
    netns: str | None,
    snapshot: str | None,
    as_json: bool,
) -> None:
    """Show each queue's NAPI, IRQ, CPUs and settings.

    Without a name: every device that has a NAPI. CPUS is where an IRQ may go, and ON is where
    it does. In a folded row, 4..7 means one for each queue, and 4-7 all of them.
    """
    from napictl.cli.sources import open_host
    from napictl.discover.describe import describe
    from napictl.discover.survey import Survey
    from napictl.kinds.base import Description
    from napictl.render import output
    from napictl.render.devices import ShowOptions, show_lines
    from napictl.render.documents import device_document, stack_document

    with open_host(netns, snapshot) as host:
        survey = Survey(host)
        selected, stacks, _ = survey.select(names)
        devices = [
            (device, describe(survey, device, unfold) if as_json or unfold else Description())
            for device in selected
        ]
    if as_json:
        output.print_json(
            {
                "devices": [device_document(*device) for device in devices],
                "stacks": [stack_document(stack) for stack in stacks],
            }
        )
    elif devices:
        lines = show_lines(devices, stacks, ShowOptions(unfold, wide, not output.is_terminal()))
        output.print_lines(lines)
    else:
        show = napictl("show", "IFACE")
        output.say("note", f"no device has a NAPI; '{show}' says why one has none")
