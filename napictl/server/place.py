"""From an app's intent (`steer`, `queues` and `cpus`) to values for today's workers and NAPIs."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from napictl.core.changes import AppValues, Rule, Wanted
from napictl.core.commands import napictl
from napictl.core.cpuset import IdList, format_in_order, format_list
from napictl.core.errors import Failure
from napictl.core.keys import EVERY_SLOT, AppKey, Slot, SubjectKey
from napictl.core.model import App, Device, Napi, Queue, Subject
from napictl.core.plan import Plan, Save
from napictl.core.polling import EPOLL_SETTINGS, PREFER
from napictl.core.settings import Value
from napictl.core.units import counted
from napictl.kinds import pinning, port_list
from napictl.kinds.channels import CHANNELS
from napictl.kinds.irq import IRQ_CPUS
from napictl.kinds.napi_thread import THREAD_CPUS
from napictl.kinds.ntuple import NTUPLE
from napictl.kinds.ports import PORTS
from napictl.kinds.rss import RSS_QUEUES, read_rss, rx_count
from napictl.kinds.xps import XPS_CPUS
from napictl.server.advice import CannotSteer, EarlyConnections
from napictl.server.apps import why_no_epoll
from napictl.server.cpus import CpuRequest, assign_cpus
from napictl.server.interfaces import active_devices, likely_interfaces
from napictl.server.kinds.epoll import epoll_slot
from napictl.server.kinds.placement import CPUS, QUEUES, STEER, interface_names
from napictl.server.kinds.steering import OFF, STEERING, listener_slot
from napictl.server.kinds.worker_cpus import ANY_ONE_CPU, WORKER_CPUS
from napictl.server.layout import Layout, QueuePool, arrange, ports_of, require_workers
from napictl.server.model import Observation
from napictl.server.observe import Unobserved
from napictl.server.view import ServerView

Intent = Mapping[str, Value]  # `steer`, `queues` and `cpus`, among all that is wanted of an app


class AppPlan(NamedTuple):
    """One app's part of a plan."""

    key: AppKey
    plan: Plan  # what it imposes keeps suspension off where that would do harm
    failure: Failure | None = None
    layout: Layout | None = None
    early: int = 0  # connections from before the steering
    is_steered: bool = True  # whether the listeners already are as wanted

    @property
    def waiting(self) -> EarlyConnections | None:
        """Why some workers are left with plain deferral for now; None if none is."""
        if self.failure or not self.plan.imposed:
            return None
        some = counted(self.early, "connection") if self.early else "connections"
        return EarlyConnections(
            f"{self.plan.subjects[self.key].name}: {some} from before the steering may come on "
            "any queue, so the workers that have them keep plain deferral",
            f"wait for them to close, or reload the server; the daemon, or '{napictl('enable')}' "
            "run again, then turns suspension on",
        )


def _steer(intent: Intent) -> Value | None:
    return None if (steer := intent.get(STEER.name)) == "off" else steer


def _cpus(intent: Intent) -> str | None:
    return None if (cpus := intent.get(CPUS.name)) in (None, "none") else str(cpus)


def _steered_devices(view: ServerView, server: Observation, steer: Value) -> list[Device]:
    names = likely_interfaces(view, server) if steer == "on" else interface_names(steer)
    return active_devices(view, names)


def observe_apps(view: ServerView, intents: AppValues, overrides: Iterable[Wanted] = ()) -> None:
    """Observe what `place_apps` will need. Only this step may hold up a server, or sample."""
    observer, seen = view.observer, view.observations
    for key, intent in intents.items():
        if _steer(intent) or _cpus(intent):
            try:
                server = observer.observe(view.app(key))
                seen[key] = observer.with_early_connections(server) if _steer(intent) else server
            except Failure as error:
                seen[key] = error
    # Only traffic shows which thread got which NAPI, where a server deals them out itself.
    dealing = {k: s for k, s in seen.items() if isinstance(s, Observation) and s.napi_option}
    for part in place_apps(view, intents, (), overrides) if dealing else ():
        if part.layout and part.layout.way == "server":
            try:
                seen[part.key] = observer.with_traffic(dealing[part.key], part.layout.napis)
            except Failure as error:
                seen[part.key] = error


def place_apps(
    view: ServerView,
    intents: AppValues,
    asked: Iterable[Wanted] = (),
    overrides: Iterable[Wanted] = (),
) -> list[AppPlan]:
    """Plan the values that each intent stands for. Earlier apps get their queues and CPUs first.

    `asked` may change the channels beforehand, and `overrides` outrank the result.
    """
    channels = {
        w.subject: rx_count(w.value) for w in asked if w.setting == CHANNELS.name and w.value
    }
    fixed_rss = frozenset(w.subject for w in overrides if w.setting == RSS_QUEUES.name)
    taken: dict[int, str] = {}
    dedicated: set[int] = set()
    pool = QueuePool(taken=taken, dedicated=dedicated, fixed_rss=fixed_rss)
    busy: Counter[int] = Counter()
    parts, unobserved = [], None
    for key, intent in intents.items():
        plan = Plan()
        try:
            app = plan.subjects[key] = view.app(key)
            if unobserved:  # so it is unknown which queues and CPUs are left
                raise unobserved
            part = _Placer(plan, view, app, intent, busy).run(channels, pool)
        except Unobserved as error:
            part = AppPlan(key, plan, unobserved := error)
        except Failure as error:
            part = AppPlan(key, plan, error)
            if key in plan.subjects and _steer(intent):
                plan.wanted = []
                hold_off(plan, plan.subjects[key])
                if isinstance(error, CannotSteer):  # or new workers might get no connections
                    plan.imposed.append(_wanted(plan.subjects[key], STEERING.name, OFF))
        if part.layout and part.layout.way == "ports":
            dedicated |= part.layout.napis
        elif part.layout and part.layout.way != "one-queue":
            taken |= dict.fromkeys(part.layout.napis, app.name)
        parts.append(part)
    return parts


def hold_off(plan: Plan, app: Subject, slots: Iterable[Slot] = (EVERY_SLOT,)) -> None:
    """Keep an app, or these of its epoll instances, from suspending IRQs. Deferral stays."""
    plan.imposed += [_wanted(app, PREFER.name, "off", slot) for slot in slots]


def _wanted(subject: Subject, setting: str, value: Value, slot: Slot = EVERY_SLOT) -> Wanted:
    return Wanted(subject.key, subject.name, setting, slot, value, derived=True)


def _with_channels(device: Device, count: int | None) -> Device:
    """Foresee a device with so many channels, as far as a layout needs it. NAPI ids are made up."""
    if count in (None, len(device.rx)):
        return device
    linked = all(queue.napi for queue in device.rx.values())
    ids = [-(device.ifindex or 0) * 2**16 - n for n in range(count or 0)]
    return replace(
        device,
        napis=tuple(Napi(napi, None, {}, None, None) for napi in ids),
        queues=tuple(Queue("rx", n, i if linked else None, *[None] * 3) for n, i in enumerate(ids)),
    )


class _Placer:
    """Fills in one app's plan."""

    def __init__(
        self, plan: Plan, view: ServerView, app: App, intent: Intent, busy: Counter[int]
    ) -> None:
        self._plan, self._view, self._app, self._intent = plan, view, app, intent
        self._host, self._busy, self._cpus = view.host, busy, _cpus(intent)

    @property
    def _server(self) -> Observation:
        if (seen := self._view.observations.get(self._app.key)) is None:
            raise Failure(f"{self._app.name} was not observed", "run the command again")
        if isinstance(seen, Failure):
            raise seen
        return seen

    def run(self, channels: Mapping[SubjectKey, int], pool: QueuePool) -> AppPlan:
        plan, app, intent = self._plan, self._app, self._intent
        if refusal := why_no_epoll(self._host, app):
            raise refusal
        if intent.get(STEER.name) == "off":
            self._want(app, STEERING.name, OFF)
        if QUEUES.name in intent and STEER.name not in intent:
            raise CannotSteer(f"{app.name}: queues means nothing without steer", "give steer too")
        if not (steer := _steer(intent)):
            self._pin_workers_alone()
            return AppPlan(app.key, plan)
        present = _steered_devices(self._view, self._server, steer)
        devices = [_with_channels(device, channels.get(device.key)) for device in present]
        queues = IdList(str(intent[QUEUES.name])) if QUEUES.name in intent else None
        layout = arrange(self._host, self._server, pool._replace(devices=devices, queues=queues))
        plan.subjects |= {device.key: device for device in present}
        steered = {place.slots[0]: place.value for place in self._view.places(app, STEERING.name)}
        self._save_for_undo(present)
        if devices != present:
            plan.note(f"{app.name}: its workers get their queues once the channels have changed")
            return AppPlan(app.key, plan, layout=layout, is_steered=False)
        self._route(layout, devices)
        self._pin(layout)
        is_steered = steered == {w.slot: w.value for w in plan.wanted if w.setting == STEERING.name}
        early = self._hold_off_for_early_connections(layout) if is_steered else 0
        return AppPlan(app.key, plan, None, layout, early, is_steered)

    def _want(self, subject: Subject, setting: str, value: Value, slot: Slot = EVERY_SLOT) -> None:
        self._plan.wanted.append(_wanted(subject, setting, value, slot))

    def _save_for_undo(self, devices: Sequence[Device]) -> None:
        """Have `undo` also restore what the daemon may write later, as for new workers."""
        saves, app = self._plan.saves.setdefault(self._app.key, []), self._app
        saves.append(Save(app, STEERING.name))
        epoll = (s.name for s in EPOLL_SETTINGS if s.name in self._intent)
        saves += [Save(app, name, self._intent[name]) for name in epoll]
        saves += [Save(device, s.name) for device in devices for s in (RSS_QUEUES, PORTS)]
        if self._cpus:
            saves.append(Save(app, WORKER_CPUS.name, ANY_ONE_CPU))
            pins = (IRQ_CPUS, XPS_CPUS, THREAD_CPUS)
            saves += [Save(device, s.name) for device in devices if device.irqs for s in pins]

    def _route(self, layout: Layout, devices: Sequence[Device]) -> None:
        """Want the steering, flow rules and RSS tables that bring each worker its connections."""
        napis = {i: rx.napi.id for rx, w in layout.assignments if w for i in w.listeners}
        for listener, *_ in self._server.listeners:
            value = OFF
            if layout.way == "listeners" and listener.inodes[1:]:
                value = format_in_order([napis[inode] for inode in listener.inodes])
            self._want(self._app, STEERING.name, value, listener_slot(listener))
        for rx, worker in layout.assignments if layout.way == "ports" else ():
            assert worker
            ports = port_list.to_text(ports_of(self._host, self._server, worker))
            self._want(rx.device, NTUPLE.name, "on")
            self._want(rx.device, PORTS.name, ports, Slot.queue("rx", rx.queues[0]))
        for device in devices if layout.way in ("listeners", "server") else ():
            if (rss := read_rss(self._host, device.ifindex)) and (own := layout.queues_of(device)):
                is_right = set(rss.table) == set(own)  # then its weights stay
                self._want(device, RSS_QUEUES.name, rss.text if is_right else format_list(own))

    def _pin(self, layout: Layout) -> None:
        """Want one CPU for each worker and its queue. Workers that share the only queue stay."""
        plan, pairs = self._plan, [(rx, w) for rx, w in layout.assignments if rx.device.irqs]
        if not (self._cpus and pairs) or (layout.way == "one-queue" and pairs[1:]):
            return
        requests = [CpuRequest(rx.device, rx.queue_irq, w.thread if w else None) for rx, w in pairs]
        if any(request.irq is None for request in requests):
            plan.warn(f"{self._app.name}: nothing is pinned, as its queues' IRQs are unknown")
            return
        cpus = assign_cpus(plan, self._view, self._app, self._cpus, requests, self._busy)
        for (rx, _), (device, number, thread), cpu in zip(pairs, requests, cpus, strict=True):
            irq = device.irqs[number or 0]
            if irq.managed and irq.effective_cpus:  # it can't move, so the worker does
                cpu = min(irq.effective_cpus)
            else:
                rule = Rule({pinning.CPUS.name: IdList(str(cpu))}, IdList(str(rx.queues[0])))
                pinning.Pinning().want(pins := Plan(), self._view, [(rule, [device])])
                plan.wanted += [item._replace(derived=True) for item in pins.wanted]
                for notice in pins.notices:
                    plan.say(notice)
            self._pin_thread(thread, cpu)

    def _pin_thread(self, thread: int | None, cpu: int) -> None:
        if thread:
            self._want(self._app, WORKER_CPUS.name, str(cpu), Slot.thread(thread))
            if directives := self._server.type.fork_cpus:
                self._plan.warn(
                    f"{self._app.name}: the child that saves its data inherits its one CPU, "
                    f"unless {directives} name others"
                )

    def _pin_workers_alone(self) -> None:
        """Want a CPU for each worker of an app that isn't steered, if its intent has `cpus`."""
        if self._cpus:
            require_workers(server := self._server)
            device = active_devices(self._view, likely_interfaces(self._view, server))[0]
            requests = [CpuRequest(device, None, worker.thread) for worker in server.serving]
            self._save_for_undo(())
            cpus = assign_cpus(self._plan, self._view, self._app, self._cpus, requests, self._busy)
            for request, cpu in zip(requests, cpus, strict=True):
                self._pin_thread(request.thread, cpu)

    def _hold_off_for_early_connections(self, layout: Layout) -> int:
        """Keep suspension off in workers that hold connections from before the steering.

        Returns the number of those connections. They can arrive on any queue, and polling that one
        would starve the worker's own.
        """
        if self._intent.get(PREFER.name) == "on":
            workers = (w for w in self._server.workers if layout.mixed or w.has_early_connections)
            hold_off(self._plan, self._app, (epoll_slot(worker.holder) for worker in workers))
        return self._server.early_connections
