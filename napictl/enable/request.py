"""What `enable` asks for: the NICs' half, the server's half, and the intent that joins them."""

from collections.abc import Sequence
from typing import NamedTuple

from napictl.core.changes import Rule
from napictl.core.cpuset import IdList
from napictl.core.errors import Failure
from napictl.core.keys import (
    EVERY_SLOT,
    AppKey,
    UnitKey,
)
from napictl.core.model import App, Device, Stack
from napictl.core.plan import Job, Plan
from napictl.core.polling import EPOLL_SETTINGS, NAPI_SETTINGS, PREFER
from napictl.core.presets import Preset
from napictl.core.settings import Value
from napictl.discover.survey import Survey
from napictl.engine.commands import usable_devices
from napictl.engine.intents import intents_among
from napictl.engine.profiles import app_values
from napictl.kinds.channels import CHANNELS
from napictl.server.advice import deferral, deferring
from napictl.server.apps import why_no_epoll
from napictl.server.arrivals import Arrival, find_sources
from napictl.server.kinds.placement import CPUS, QUEUES, STEER, interface_names
from napictl.server.place import Derived, derive
from napictl.server.reach import likely_interfaces
from napictl.server.servers import Server, await_threads, read_server
from napictl.state.wanted import State


class Options(NamedTuple):
    key: AppKey
    names: Sequence[str]
    preset: Preset
    cpus: str | None
    queues: IdList | None
    channels: int | None

    @property
    def polls(self) -> bool:
        """Plain deferral needs no queue for each worker."""
        return self.preset.values[PREFER.name] == "on"


class Setup(NamedTuple):
    """The options, resolved on this host."""

    options: Options
    app: App
    names: Sequence[str]
    devices: Sequence[Device]
    stacks: Sequence[Stack]
    warnings: Sequence[str]
    intent: dict[str, Value]
    queues: IdList | None  # that take the preset, if not all

    def jobs(self) -> list[Job]:
        preset, channels = self.options.preset, self.options.channels
        return [
            (Rule({CHANNELS.name: channels} if channels else {}), self.devices),
            (Rule(preset.only(NAPI_SETTINGS), self.queues), self.devices),
            (Rule(preset.only(EPOLL_SETTINGS) | self.intent), [self.app] * bool(self.app.epolls)),
        ]

    def derived(self, survey: Survey, state: State) -> Derived:
        """Where the workers go, after the other apps have had their share."""
        key, plan = self.app.key, Plan()
        if not self.options.polls:
            return Derived(key, plan)
        others = intents_among(app_values(state, survey.host.namespace))
        own = self.options.preset.only(EPOLL_SETTINGS) | self.intent
        for device in self.devices if self.options.channels else ():
            plan.want(device, CHANNELS.name, EVERY_SLOT, self.options.channels or 0, Rule())
        intents = {k: v for k, v in others.items() if k != key} | {key: own}
        return derive(survey, intents, plan.wanted, ())[-1]


def find_server(survey: Survey, options: Options) -> Server:
    host, app = survey.host, survey.app(options.key)
    if (refusal := why_no_epoll(host, app)) and not app.processes:
        raise refusal
    if options.polls:
        if refusal:
            raise Failure(refusal.message, f"{refusal.hint}; or {deferral(app)}")
        if all(host.contains(e.holders[0].pid) is False for e in app.epolls):
            raise _elsewhere(app)
    return await_threads(host, app) if options.polls else read_server(host, app)


def _elsewhere(app: App) -> Failure:
    return Failure(
        f"{app.name} runs in another network namespace, from where it can't poll this one's NICs",
        f"if it has a NIC or a VF of its own, add --netns {app.epolls[0].holders[0].pid}. A "
        "bridged container has none: give it the host's network, or run "
        f"'{deferring(app)}', which defers the NIC's IRQs",
    )


def set_up(
    survey: Survey, state: State, options: Options, server: Server, arrivals: Sequence[Arrival]
) -> Setup:
    earlier = app_values(state, survey.host.namespace).get(options.key, {})
    steered = [n for n in interface_names(earlier.get(STEER.name, "")) if n not in STEER.words]
    names = options.names or steered or _interfaces(survey, server, arrivals)
    (devices, stacks, _), skipped = usable_devices(survey, names, Rule(queues=options.queues))
    intent = _intent(options, names, earlier)
    setup = Setup(options, server.app, names, devices, stacks, skipped, intent, options.queues)
    if not options.polls:
        return setup
    part = setup.derived(survey, state)
    if part.failure:
        raise part.failure
    assert part.layout
    # Other traffic keeps its plain interrupts. Instances to come would need other queues, though.
    if part.layout.way == "ports" and not (
        options.queues or (isinstance(options.key, UnitKey) and options.key.is_glob)
    ):
        device = part.layout.seats[0].source.device
        own = part.layout.queues_of(device)
        queues = IdList("N" if own == [max(device.rx)] else ",".join(map(str, own)))
        return setup._replace(queues=queues, intent=intent | {QUEUES.name: queues.text})
    return setup


def _intent(options: Options, names: Sequence[str], earlier: dict[str, Value]) -> dict[str, Value]:
    """Whatever an earlier one said, and this one doesn't, goes back to its default."""
    said = {
        STEER.name: ",".join(names) if options.polls else None,
        QUEUES.name: options.queues.text if options.queues and options.polls else None,
        CPUS.name: options.cpus or ("local" if options.polls else None),
    }
    defaults = {STEER.name: "off", QUEUES.name: "all", CPUS.name: "none"}
    return {k: v or defaults[k] for k, v in said.items() if v or k in earlier}


def _interfaces(survey: Survey, server: Server, arrivals: Sequence[Arrival]) -> list[str]:
    """Those that its packets came through. A bond stands for its ports, to outlast a failover."""
    names = set()
    for device, _ in find_sources(survey, arrivals).values():
        master = survey.links.get(survey.links[device.ifindex or 0].master or 0)
        names.add(master.name if master and master.kind in ("bond", "team") else device.name)
    clients = (c for e in server.listeners for c in survey.host.clients(e.listener)[:64])
    return sorted(names) or likely_interfaces(survey, server, clients)
