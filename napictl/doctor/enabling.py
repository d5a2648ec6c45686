"""Where `enable` is the fix, and checks of what it has set up."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from napictl.core.changes import grouped
from napictl.core.commands import napictl, selector
from napictl.core.errors import Failure
from napictl.core.keys import (
    AppKey,
    ProcessKey,
)
from napictl.discover.survey import Survey
from napictl.doctor.facts import Facts
from napictl.doctor.finding import Finding
from napictl.doctor.harms import has_local_clients, is_proxy
from napictl.host.base import Host
from napictl.host.dropin import NEEDS_DROP_IN
from napictl.host.procfs import status
from napictl.server.advice import Misfit, Waiting
from napictl.server.apps import key_of_pid
from napictl.server.arrivals import Arrival
from napictl.server.kinds.placement import STEER
from napictl.server.place import derive


def with_enabling(facts: Facts, survey: Survey) -> Facts:
    """Adds the command for each program that it would suit."""
    commands = {}
    for name, group in grouped(facts.arrivals, lambda arrival: arrival.app.name).items():
        napis = {napi for arrival in group for napi in arrival.napis}
        fed = [d for d in facts.devices if napis.intersection(napi.id for napi in d.napis)]
        if sum(len(d.rx) for d in fed) > 1 and not (is_proxy(group) or has_local_clients(group)):
            try:
                key = _whole(survey.host, group)
            except Failure:  # it has ended
                continue
            names = [device.name for device in fed]
            if not derive(survey, {key: {STEER.name: ",".join(names)}}, (), ())[0].failure:
                commands[name] = napictl("enable", *names, **selector(key))
    return replace(facts, enabling=commands)


def _whole(host: Host, group: Sequence[Arrival]) -> AppKey:
    """Its unit, or else its master with the children."""
    if not isinstance(group[0].app.key, ProcessKey) or group[0].app.key.with_children:
        return group[0].app.key
    pid = group[0].pid
    parent = int(status(host, pid, "PPid") or 0)
    is_master = status(host, parent, "Name") == status(host, pid, "Name") and group[1:]
    return key_of_pid(host, parent if is_master else pid)._replace(with_children=True)


def steering(facts: Facts) -> Iterator[Finding]:
    for error in facts.held_off:
        if isinstance(error, Misfit):
            message = f"{error.message}, so it is left with plain deferral"
            yield Finding("steering-impossible", "warning", None, message, error.hint)
        elif isinstance(error, Waiting):
            yield Finding("steering-early-connections", "info", None, error.message, error.hint)
    if facts.drop_in_fix:
        yield Finding("drop-in-missing", "warning", None, NEEDS_DROP_IN, facts.drop_in_fix)
