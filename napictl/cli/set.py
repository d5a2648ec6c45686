"""`napictl set`."""

from functools import partial
from typing import Any

import click

from napictl import registry
from napictl.cli import options
from napictl.core.cpuset import HIGHEST_NAPI_ID, IdList, parse_list
from napictl.core.errors import BadInput
from napictl.core.model import Device
from napictl.core.presets import Preset

# The values of a preset, which have a column in `show`, come right after it.
_SETTINGS = sorted(registry.options(Device, front_ends=False), key=lambda s: not s.column)


@click.command("set", epilog="Example: napictl set eth0 --preset suspend20 --revert-after 60")
@options.interfaces(required=True)
@options.preset
@options.setting_options(_SETTINGS)
@options.queues
@options.list_option("--napi", "Only these NAPI ids.", partial(parse_list, highest=HIGHEST_NAPI_ID))
@options.revert_after
@options.writing
def command(
    names: tuple[str, ...],
    preset: Preset | None,
    queues: IdList | None,
    napi: IdList | None,
    **rest: Any,
) -> None:
    """Set values; the others stay as they are."""
    from napictl.cli.transact import transact
    from napictl.core.changes import Rule
    from napictl.engine.commands import set_devices

    values = options.given_values(_SETTINGS, preset, rest)
    if queues and napi:
        raise BadInput("--queues and --napi exclude each other", "give one of them")
    device_wide = [s.name for s in _SETTINGS if s.name in values and not s.per_queue]
    if device_wide and (queues or napi):
        raise BadInput(
            f"--{device_wide[0]} is for the whole device", "set it in a command of its own"
        )
    transact(set_devices(names, Rule(values, queues, napi)), **rest)
