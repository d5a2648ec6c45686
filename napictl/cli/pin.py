"""`napictl pin`."""

from typing import Any

import click

from napictl.cli import candidates, options
from napictl.core.changes import Rule
from napictl.core.cpuset import IdList
from napictl.core.errors import BadInput
from napictl.kinds.cpu_choice import CPU_WORDS, parse_cpus
from napictl.kinds.pinning import CPUS, OTHER_CPUS, XPS

_WORDS = candidates.among(CPU_WORDS)


@click.command("pin", epilog="Example: napictl pin eth0 --cpus local --other-cpus 0")
@options.interfaces(required=True, metavar="IFACE|PCI-ADDRESS")
@options.list_option(
    "--cpus", "For the queues: a list, local or isolated.", parse_cpus, shell_complete=_WORDS
)
@options.queues
@options.list_option(
    "--other-cpus", "For IRQs that serve no selected queue.", parse_cpus, shell_complete=_WORDS
)
@click.option("--no-xps", is_flag=True, help="Leave the XPS maps alone.")
@options.revert_after
@options.writing
def command(
    names: tuple[str, ...],
    cpus: IdList | str | None,
    queues: IdList | None,
    other_cpus: IdList | str | None,
    no_xps: bool,
    **rest: Any,
) -> None:
    """Give each queue one CPU, in the order written.

    A queue's RX IRQ, TX IRQ, XPS map and NAPI thread go together. Several ports continue along
    the list, in PCI address order.
    """
    from napictl.cli.transact import transact
    from napictl.engine.commands import set_devices

    if cpus is None and other_cpus is None:
        raise BadInput("no CPUs given", "add --cpus local, or a list such as --cpus 2-5")
    given = {CPUS.name: cpus, OTHER_CPUS.name: other_cpus, XPS.name: not no_xps}
    rule = Rule({name: value for name, value in given.items() if value is not None}, queues)
    transact(set_devices(names, rule), **rest)
