"""What `enable` asks for: the NICs' half, the server's half, and the intent that joins them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from napictl.core.changes import AppValues, Rule, Wanted
from napictl.core.cpuset import IdList
from napictl.core.errors import Failure
from napictl.core.keys import EVERY_SLOT, AppKey, UnitKey
from napictl.core.model import App, Device, Stack
from napictl.core.plan import Job, Plan
from napictl.core.polling import EPOLL_SETTINGS, NAPI_SETTINGS, SUSPEND
from napictl.core.presets import Preset
from napictl.core.settings import Value
from napictl.host.base import Host
from napictl.kinds.channels import CHANNELS
from napictl.monitor.waits import why_unmeasurable
from napictl.nic.survey import DeviceSurvey
from napictl.server.advice import enable_deferral, or_deferral
from napictl.server.apps import why_no_epoll
from napictl.server.interfaces import likely_interfaces
from napictl.server.kinds.guard import GUARD
from napictl.server.kinds.placement import CPUS, QUEUES, STEER, interface_names
from napictl.server.model import Observation
from napictl.server.place import AppPlan, Intent, observe_apps, place_apps
from napictl.server.sampling import find_napis
from napictl.server.view import ServerView

_THREAD_PATIENCE_S = 1
_MOST_CLIENTS = 64  # of each listener, whose routes are looked up


class EnableOptions(NamedTuple):
    """The command line of `enable`."""

    key: AppKey
    names: Sequence[str]
    preset: Preset
    cpus: str | None
    queues: IdList | None
    channels: int | None
    guard: str | None


class EnableSetup(NamedTuple):
    """The options, resolved on this host."""

    options: EnableOptions
    app: App
    devices: Sequence[Device]
    stacks: Sequence[Stack]
    intent: Mapping[str, Value]
    queues: IdList | None  # those that take the preset, if not all

    @property
    def channels(self) -> dict[str, Value]:
        """The `channels` key, if it was given."""
        return {CHANNELS.name: self.options.channels} if self.options.channels else {}

    def jobs(self) -> list[Job]:
        """List the rules for the NICs and for the server."""
        preset, apps = self.options.preset, [self.app] if self.app.epolls else []
        return [
            (Rule(self.channels), self.devices),
            (Rule(preset.only(NAPI_SETTINGS), self.queues), self.devices),
            (Rule({**preset.only(EPOLL_SETTINGS), **self.intent}), apps),
        ]

    def place(self, view: ServerView, others: AppValues) -> AppPlan:
        """Observe the server and place its workers, after the other apps have had their share."""
        key = self.app.key
        if not self.options.preset.polls:
            return AppPlan(key, Plan())
        own = {**self.options.preset.only(EPOLL_SETTINGS), **self.intent}
        intents = {k: intent for k, intent in others.items() if k != key} | {key: own}
        observe_apps(view, intents)
        count = self.options.channels
        channels = [Wanted(d.key, d.name, CHANNELS.name, EVERY_SLOT, count) for d in self.devices]
        return place_apps(view, intents, channels)[-1]

    def narrowed(self, part: AppPlan) -> "EnableSetup":
        """Confine the preset to the server's dedicated queues, if it gets any.

        Other traffic then keeps its plain interrupts. A glob's instances to come would need other
        queues, so a glob isn't confined.
        """
        key, layout = self.options.key, part.layout
        is_glob = isinstance(key, UnitKey) and key.is_glob
        if not layout or layout.way != "ports" or self.options.queues or is_glob:
            return self
        device = layout.assignments[0].rx.device
        own = layout.queues_of(device)
        queues = IdList("N" if own == [max(device.rx)] else ",".join(map(str, own)))
        return self._replace(queues=queues, intent={**self.intent, QUEUES.name: queues.text})


def find_server(view: ServerView, options: EnableOptions) -> Observation:
    """Observe the server that the options name. Raises Failure if it can't take the preset."""
    host, app = view.host, view.app(options.key)
    if (refusal := why_no_epoll(host, app)) and not app.processes:
        raise refusal
    if not options.preset.polls:
        return view.observer.observe(app)
    if refusal:
        raise Failure(refusal.message, or_deferral(app, refusal.hint))
    if all(host.contains(epoll.holders[0].pid) is False for epoll in app.epolls):
        raise Failure(
            f"{app.name} runs in another network namespace, from where it can't poll this one's "
            "NICs",
            f"if it has a NIC or a VF of its own, add --netns {app.epolls[0].holders[0].pid}. A "
            "bridged container has none: give it the host's network, or run "
            f"'{enable_deferral(app)}', which defers the NIC's IRQs",
        )
    return view.observer.observe(app, _THREAD_PATIENCE_S)


def require_measurable(host: Host, options: EnableOptions, app: App, earlier: Intent) -> None:
    """Raise Failure if suspension would go unwatched here, unless the guard is turned off."""
    is_guarded = (options.guard or earlier.get(GUARD.name)) != "off"
    if options.preset.values[SUSPEND.name] and is_guarded and (refusal := why_unmeasurable(host)):
        raise Failure(
            f"suspension can't be guarded, as waits can't be measured: {refusal.message}",
            or_deferral(app, refusal.hint, "add --guard off, to have it all the same"),
        )


def choose_interfaces(
    survey: DeviceSurvey, options: EnableOptions, server: Observation, earlier: Intent
) -> Sequence[str]:
    """Name the interfaces: those given now or earlier, else those that the clients use.

    A bond stands for its ports, so that the choice outlasts a failover.
    """
    steered = [n for n in interface_names(earlier.get(STEER.name, "")) if n not in STEER.words]
    if options.names or steered:
        return options.names or steered
    names = set()
    for device, _ in find_napis(survey, server.workers).values():
        master = survey.links.get(survey.links[device.ifindex or 0].master or 0)
        names.add(master.name if master and master.kind in ("bond", "team") else device.name)
    listeners = (held.listener for held in server.listeners)
    clients = (c for listener in listeners for c in survey.host.clients(listener)[:_MOST_CLIENTS])
    return sorted(names) or likely_interfaces(survey, server, clients)


def intent_of(options: EnableOptions, names: Sequence[str], earlier: Intent) -> dict[str, Value]:
    """Return `steer`, `queues`, `cpus` and `guard`.

    What only an earlier run gave gets its default back, but for `guard`, which stays.
    """
    said = {
        STEER.name: ",".join(names) if options.preset.polls else None,
        QUEUES.name: options.queues.text if options.queues and options.preset.polls else None,
        CPUS.name: options.cpus or ("local" if options.preset.polls else None),
        GUARD.name: options.guard,
    }
    defaults: dict[str, Value] = {STEER.name: "off", QUEUES.name: "all", CPUS.name: "none"}
    defaults[GUARD.name] = earlier.get(GUARD.name, "on")
    return {k: v or defaults[k] for k, v in said.items() if v or k in earlier}
