"""Whether `enable` would suit a server that was sampled, so that it can be advised."""

from napictl.core.commands import Command, napictl, selector
from napictl.core.errors import Failure
from napictl.core.keys import AppKey, UnitKey
from napictl.host import procfs
from napictl.host.base import Host
from napictl.server.apps import key_of_pid
from napictl.server.harm import assess, feeding_devices
from napictl.server.kinds.placement import STEER
from napictl.server.model import Observation
from napictl.server.place import observe_apps, place_apps
from napictl.server.view import ServerView


def enable_command(view: ServerView, server: Observation) -> Command | None:
    """Return the `enable` that would give each worker one of several queues; None if none would."""
    names = feeding_devices(server, server.workers)
    try:
        queues = sum(len(device.rx) for device in view.select(names).devices) if names else 0
        if queues < 2 or any(harm.outlasts_steering(queues) for harm in assess(server)):
            return None
        key = _whole(view.host, server)
    except Failure:  # it has ended, or a device has gone
        return None
    intents = {key: {STEER.name: ",".join(names)}}
    observe_apps(view, intents)
    [part] = place_apps(view, intents)
    return None if part.failure else napictl("enable", *names, **selector(key))


def _whole(host: Host, server: Observation) -> AppKey:
    """Return the key of all of a server: its unit, or else its master with the children."""
    key, pid = server.app.key, server.workers[0].pid
    if isinstance(key, UnitKey) or key.with_children:
        return key
    parent = int(procfs.status(host, pid, "PPid") or 0)
    has_master = server.workers[1:] and procfs.name(host, parent) == procfs.name(host, pid)
    return key_of_pid(host, parent if has_master else pid)._replace(with_children=True)
