"""What to tell an admin whose server can't have suspension as it is set up."""

from collections.abc import Iterable

from napictl.core.commands import Chain, Command, chain, napictl, selector
from napictl.core.errors import Failure
from napictl.core.keys import AppKey
from napictl.core.model import App
from napictl.core.presets import DEFERRAL_PRESET
from napictl.server.model import Observation


class CannotSteer(Failure):
    """The workers can't have a queue each until the server or the NIC is set up otherwise."""


class EarlyConnections(Failure):
    """Some workers keep plain deferral until the connections from before the steering close."""


def plain_deferral(devices: Iterable[str], apps: Iterable[AppKey]) -> Chain:
    """Make the commands that take both halves of suspension off, and leave deferral."""
    nics = (napictl("set", name, preset=DEFERRAL_PRESET) for name in devices)
    servers = (napictl("app set", **selector(key), preset=DEFERRAL_PRESET) for key in apps)
    return chain([*nics, *servers])


def enable_deferral(app: App) -> Command:
    """Make the `enable` command that gives an app's NICs deferral alone."""
    return napictl("enable", **selector(app.key), preset=DEFERRAL_PRESET)


def or_deferral(app: App, *fixes: str) -> str:
    """Join fixes into a hint whose last resort is deferral."""
    return "; or ".join([*fixes, f"run '{enable_deferral(app)}', which is safe for it as it is"])


def cannot_steer(server: Observation, why: str, *fixes: str) -> CannotSteer:
    """Make the error, with a hint that offers these fixes and then deferral."""
    return CannotSteer(why, or_deferral(server.app, *fixes))


def give_listeners(server: Observation, port: int, count: int) -> str:
    """Return the step that gives each of `count` workers a listener of its own."""
    otherwise = f"give each of {count} workers a listener of its own, with SO_REUSEPORT"
    return _configure(server, server.type.listener_line, port=port, count=count) or otherwise


def give_workers(server: Observation, count: int) -> str:
    """Return the step that gives the server `count` workers."""
    otherwise = f"run it with {count} workers"
    return _configure(server, server.type.workers_line, count=count) or otherwise


def _configure(server: Observation, line: str | None, **fields: int) -> str | None:
    where = f"in the configuration of {server.type.process}"
    return line and f'put "{line.format(**fields)}" {where}, and restart it'
