"""`app show` and `app set`: a running program's epoll parameters."""

from contextlib import suppress
from typing import Any

import click

from napictl import registry
from napictl.cli import app_options, options
from napictl.core.errors import Failure
from napictl.core.model import App
from napictl.core.presets import Preset
from napictl.server.kinds.steering import STEERING


@click.group(
    "app",
    no_args_is_help=False,
    epilog="Example: napictl app set --unit memcached --preset suspend20",
)
def command() -> None:
    """Show or set a running program's epoll busy polling.

    irq-suspend-timeout has no effect until the program sets prefer-busy-poll. These commands set it
    from outside: the program needs no patch and no restart.
    """


@command.command(
    "show",
    short_help="Each epoll instance, and the NAPIs that feed it",
    epilog="Example: napictl app show --unit memcached",
)
@app_options.program
@options.netns
@options.json
def show(pid: int | None, unit: str | None, netns: str | None, as_json: bool) -> None:
    """Show each epoll instance's parameters, and where its sockets' packets arrive.

    THREAD is the thread that was waiting in the instance, and CPUS is where that thread may run. ON
    is the CPU that takes a NAPI's interrupts. The NAPIs come from a brief sample of packets, which
    misses idle connections.
    """
    from napictl.cli.sources import open_host
    from napictl.discover.survey import Survey
    from napictl.render.apps import app_document, app_lines
    from napictl.render.output import print_json, print_lines
    from napictl.server.apps import read_app, why_no_epoll
    from napictl.server.model import Observation
    from napictl.server.sampling import find_napis, sample

    key = app_options.required_key(pid, unit)
    with open_host(netns) as host:
        app = read_app(host, key)
        if refusal := why_no_epoll(host, app):
            raise refusal
        workers = sample(host, Observation.of([app])).workers
        napis, steering = find_napis(survey := Survey(host), workers), None
        with suppress(Failure):  # without the right to read it back, it is unknown
            steering = survey.places(app, STEERING.name)
    if as_json:
        print_json(app_document(app, workers, napis, steering))
    else:
        print_lines(app_lines(app, workers, napis, steering))


@command.command(
    "set",
    short_help="Set the parameters of every epoll instance",
    epilog="Example: napictl app set --unit memcached --preset suspend20",
)
@app_options.program
@options.preset
@options.setting_options(registry.options(App))
@options.revert_after
@options.writing
def set_(pid: int | None, unit: str | None, preset: Preset | None, **rest: Any) -> None:
    """Set a program's epoll parameters, steering or CPUs; the rest stay unchanged."""
    from napictl.cli.transact import transact
    from napictl.core.changes import Rule
    from napictl.engine.commands import set_app
    from napictl.engine.intents import PLACING

    values = options.given_values(registry.options(App), preset, rest)
    key = app_options.required_key(pid, unit, rest["snapshot"], bool(PLACING & values.keys()))
    transact(set_app(key, Rule(values)), **rest)
