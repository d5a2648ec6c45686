from functools import partial
from typing import Any

import click

from napictl.cli import options
from napictl.cpuset import HIGHEST_NAPI_ID, IdList, parse_list
from napictl.errors import BadInput
from napictl.presets import Preset
from napictl.settings import NAPI_SETTINGS


@click.command("set", epilog="Example: napictl set eth0 --preset suspend20 --revert-after 60")
@options.interfaces(required=True)
@options.preset
@options.setting_options(NAPI_SETTINGS)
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
    """Set NAPI values; the others stay as they are."""
    from napictl.changes import Rule
    from napictl.cli.session import transact
    from napictl.plan.commands import tune_devices
    from napictl.rules import merged_values

    explicit = {setting.name: rest.pop(setting.identifier) for setting in NAPI_SETTINGS}
    values = merged_values(NAPI_SETTINGS, preset, explicit)
    if not values:
        raise BadInput("nothing to set", "give --preset or a value; see 'napictl set --help'")
    if queues and napi:
        raise BadInput("--queues and --napi exclude each other", "give one of them")
    transact(tune_devices(names, Rule(values, queues, napi)), **rest)
