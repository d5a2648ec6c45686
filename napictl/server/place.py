"""The values that an app's intent stands for, with today's workers and today's NAPIs."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from napictl.core.changes import Rule, Wanted
from napictl.core.cpuset import IdList, format_list
from napictl.core.errors import Failure
from napictl.core.keys import (
    EVERY_SLOT,
    Slot,
)
from napictl.core.model import App, Device, Napi, Queue, Subject
from napictl.core.plan import Plan, Save
from napictl.core.polling import EPOLL_SETTINGS, PREFER
from napictl.core.settings import Value
from napictl.core.units import counted
from napictl.discover.survey import Survey
from napictl.kinds import pinning, port_list
from napictl.kinds.channels import CHANNELS
from napictl.kinds.irq import IRQ_CPUS
from napictl.kinds.napi_thread import THREAD_CPUS
from napictl.kinds.ntuple import NTUPLE
from napictl.kinds.ports import PORTS
from napictl.kinds.rss import RSS_QUEUES, read_rss, rx_count
from napictl.kinds.xps import XPS_CPUS
from napictl.server.advice import Misfit, Waiting
from napictl.server.apps import why_no_epoll
from napictl.server.cpus import Station, assign_cpus
from napictl.server.kinds.epoll import epoll_slot
from napictl.server.kinds.placement import CPUS, QUEUES, STEER, interface_names
from napictl.server.kinds.steering import OFF, STEERING, listener_slot, steering_value
from napictl.server.kinds.worker_cpus import ANY_ONE_CPU, WORKER_CPUS, thread_slot
from napictl.server.layout import Layout, Offer, arrange, ports_of, require_workers, rx_irq, serving
from napictl.server.reach import likely_interfaces
from napictl.server.servers import Server, read_server

Intent = Mapping[str, Value]

_SAVES_BY_FORK = ("redis-server\n", "valkey-server\n")


class Derived(NamedTuple):
    """One app's part of a plan."""

    key: str
    plan: Plan  # its overrides keep suspension off where it would do harm
    failure: Failure | None = None
    layout: Layout | None = None
    early: int = 0  # connections that predate the steering
    is_steered: bool = True  # whether the listeners already are as wanted


def derive(
    survey: Survey, intents: Mapping[str, Intent], asked: Iterable[Wanted], fixed: Iterable[Wanted]
) -> list[Derived]:
    """`asked` may change the channels first. `fixed` are the overrides that outrank the result."""
    channels = {
        w.subject: rx_count(w.value) for w in asked if w.setting == CHANNELS.name and w.value
    }
    fixed_rss = frozenset(w.subject for w in fixed if w.setting == RSS_QUEUES.name)
    taken: dict[int, str] = {}
    dedicated: set[int] = set()
    busy: Counter[int] = Counter()
    found = []
    for key, intent in intents.items():
        plan = Plan()
        try:
            app = plan.subjects[key] = survey.app(key)
            part = _Deriver(plan, survey, app, intent, busy).run(
                channels, Offer((), None, taken, dedicated, fixed_rss)
            )
        except Failure as error:
            part = Derived(key, plan, error)
            if key in plan.subjects and intent.get(STEER.name, "off") != "off":
                plan.wanted = []
                hold_off(plan, plan.subjects[key])
                if isinstance(error, Misfit):  # or new workers might get no connections
                    plan.imposed.append(_wanted(plan.subjects[key], STEERING.name, OFF))
        if part.layout and part.layout.way == "ports":
            dedicated |= {seat.source.napi.id for seat in part.layout.seats}
        elif part.layout and part.layout.way != "one-queue":
            taken |= {seat.source.napi.id: app.name for seat in part.layout.seats}
        found.append(part)
    return found


def hold_off(plan: Plan, app: Subject, is_meant: Callable[[int], bool] | None = None) -> None:
    """Leave the app, or the processes that are meant, with plain deferral."""
    assert isinstance(app, App)
    meant = [e.holders[0] for e in app.epolls if is_meant is None or is_meant(e.holders[0].pid)]
    slots = map(epoll_slot, meant) if is_meant else [EVERY_SLOT]
    plan.imposed += [_wanted(app, PREFER.name, "off", slot) for slot in slots]


def _wanted(subject: Subject, setting: str, value: Value, slot: str = EVERY_SLOT) -> Wanted:
    return Wanted(subject.key, subject.name, setting, slot, value, derived=True)


def active_devices(survey: Survey, names: Sequence[str]) -> list[Device]:
    """Without a bond's ports that stand by."""
    devices = survey.select(names).devices
    states = (survey.host.read(f"{device.path}/bonding_slave/state") for device in devices)
    return [d for d, state in zip(devices, states, strict=True) if state != "backup\n"] or [
        *devices
    ]


def with_channels(device: Device, count: int | None) -> Device:
    """As it will be, as far as a layout needs to know."""
    if count in (None, len(device.rx)):
        return device
    linked = all(queue.napi for queue in device.rx.values())
    ids = [-(device.ifindex or 0) * 2**16 - n for n in range(count or 0)]
    return replace(
        device,
        napis=tuple(Napi(napi, None, {}, None, None) for napi in ids),
        queues=tuple(Queue("rx", n, i if linked else None, *[None] * 3) for n, i in enumerate(ids)),
    )


class _Deriver:
    def __init__(
        self, plan: Plan, survey: Survey, app: App, intent: Intent, busy: Counter[int]
    ) -> None:
        self._plan, self._survey, self._app, self._intent = plan, survey, app, intent
        self._host, self._busy = survey.host, busy

    def run(self, channels: Mapping[str, int], offer: Offer) -> Derived:
        plan, app, steer = self._plan, self._app, self._intent.get(STEER.name)
        if refusal := why_no_epoll(self._host, app):
            raise refusal
        if steer == "off":
            self._want(app, STEERING.name, OFF)
        if steer is None and QUEUES.name in self._intent:
            raise Misfit(f"{app.name}: queues means nothing without steer", "give steer too")
        if steer in (None, "off"):
            self._pin_workers_alone()
            return Derived(app.key, plan)
        server = read_server(self._host, app)
        names = likely_interfaces(self._survey, server) if steer == "on" else interface_names(steer)
        present = active_devices(self._survey, names)
        devices = [with_channels(device, channels.get(device.key)) for device in present]
        queues = IdList(str(self._intent[QUEUES.name])) if QUEUES.name in self._intent else None
        layout = arrange(self._host, server, offer._replace(devices=devices, queues=queues))
        plan.subjects |= {device.key: device for device in present}
        steered = {place.slots[0]: place.value for place in self._survey.places(app, STEERING.name)}
        self._save(present)
        if devices != present:
            plan.note(f"{app.name}: its workers get their queues once the channels have changed")
            return Derived(app.key, plan, layout=layout, is_steered=False)
        self._route(server, layout, devices)
        self._pin(layout)
        wanted = {w.slot: w.value for w in plan.wanted if w.setting == STEERING.name}
        early = self._spare_early_connections(server, layout) if wanted == steered else 0
        return Derived(app.key, plan, None, layout, early, wanted == steered)

    def _want(self, subject: Subject, setting: str, value: Value, slot: str = EVERY_SLOT) -> None:
        self._plan.wanted.append(_wanted(subject, setting, value, slot))

    @property
    def _cpus(self) -> str | None:
        return None if (cpus := self._intent.get(CPUS.name)) in (None, "none") else str(cpus)

    def _save(self, devices: Sequence[Device]) -> None:
        """What may be written later, as for new workers, and must also come back with `undo`."""
        saves, app = self._plan.saves.setdefault(self._app.key, []), self._app
        saves.append(Save(app, STEERING.name))
        epoll = (s.name for s in EPOLL_SETTINGS if s.name in self._intent)
        saves += [Save(app, name, self._intent[name]) for name in epoll]
        saves += [Save(device, s.name) for device in devices for s in (RSS_QUEUES, PORTS)]
        if self._cpus:
            saves.append(Save(app, WORKER_CPUS.name, ANY_ONE_CPU))
            pins = (IRQ_CPUS, XPS_CPUS, THREAD_CPUS)
            saves += [Save(device, s.name) for device in devices if device.irqs for s in pins]

    def _route(self, server: Server, layout: Layout, devices: Sequence[Device]) -> None:
        napis = {i: s.napi.id for s, worker in layout.seats if worker for i in worker.sockets}
        for listener, *_ in server.listeners:
            value = OFF
            if layout.way == "listeners" and listener.inodes[1:]:
                value = steering_value([napis[inode] for inode in listener.inodes])
            self._want(self._app, STEERING.name, value, listener_slot(listener))
        for source, worker in layout.seats if layout.way == "ports" else ():
            assert worker
            ports = port_list.to_text(ports_of(self._host, server, worker))
            self._want(source.device, NTUPLE.name, "on")
            self._want(source.device, PORTS.name, ports, Slot.queue("rx", source.queues[0]))
        for device in devices if layout.way in ("listeners", "server") else ():
            if (rss := read_rss(self._host, device.ifindex)) and (own := layout.queues_of(device)):
                is_right = set(rss.table) == set(own)  # then its weights stay
                self._want(device, RSS_QUEUES.name, rss.text if is_right else format_list(own))

    def _pin(self, layout: Layout) -> None:
        """Workers that share the only queue stay where they are."""
        plan, seats = self._plan, [seat for seat in layout.seats if seat.source.device.irqs]
        if not (self._cpus and seats) or (layout.way == "one-queue" and seats[1:]):
            return
        stations = [Station(s.device, rx_irq(s), worker and worker.thread) for s, worker in seats]
        if any(station.irq is None for station in stations):
            plan.warn(f"{self._app.name}: nothing is pinned, as its queues' IRQs are unknown")
            return
        cpus = assign_cpus(plan, self._survey, self._app, self._cpus, stations, self._busy)
        for (source, _), (device, number, thread), cpu in zip(seats, stations, cpus, strict=True):
            irq = device.irqs[number or 0]
            if irq.managed and irq.effective_cpus:  # it can't move, so the worker does
                cpu = min(irq.effective_cpus)
            else:
                rule = Rule({pinning.CPUS.name: IdList(str(cpu))}, IdList(str(source.queues[0])))
                pinning.Pinning().want(pins := Plan(), self._survey, [(rule, [device])])
                plan.wanted += [item._replace(derived=True) for item in pins.wanted]
                for notice in pins.notices:
                    plan.say(notice)
            self._pin_thread(thread, cpu)

    def _pin_thread(self, thread: int | None, cpu: int) -> None:
        if thread:
            self._want(self._app, WORKER_CPUS.name, str(cpu), thread_slot(thread))
            if self._host.read(f"/proc/{thread}/comm") in _SAVES_BY_FORK:
                self._plan.warn(
                    f"{self._app.name}: the child that saves its data inherits its one CPU, unless "
                    "bgsave_cpulist and aof_rewrite_cpulist name others"
                )

    def _pin_workers_alone(self) -> None:
        if self._cpus:
            require_workers(server := read_server(self._host, self._app))
            device = active_devices(self._survey, likely_interfaces(self._survey, server))[0]
            stations = [Station(device, None, worker.thread) for worker in serving(server)]
            self._save(())
            cpus = assign_cpus(
                self._plan, self._survey, self._app, self._cpus, stations, self._busy
            )
            for station, cpu in zip(stations, cpus, strict=True):
                self._pin_thread(station.thread, cpu)

    def _spare_early_connections(self, server: Server, layout: Layout) -> int:
        """They come on any queue. A worker that polled for them would strand its own."""
        host, app = self._host, self._app
        early = [i for held in server.listeners for i in host.early_connections(held.listener)]
        links = {f"socket:[{inode}]" for inode in early}

        def has_some(pid: int) -> bool:
            own = (host.readlink(f"/proc/{pid}/fd/{fd}") for fd in host.listdir(f"/proc/{pid}/fd"))
            return layout.mixed or 0 in early or not links.isdisjoint(own)

        if (early or layout.mixed) and self._intent.get(PREFER.name) == "on":
            hold_off(self._plan, app, cache(has_some))
        return len(early)


def waiting(part: Derived) -> Waiting | None:
    """Why some workers are left with plain deferral for now."""
    if part.failure or not part.plan.imposed:
        return None
    some = counted(part.early, "connection") if part.early else "connections"
    return Waiting(
        f"{part.plan.subjects[part.key].name}: {some} from before the steering may come on any "
        "queue, so the workers that have them keep plain deferral",
        "wait for them to close, or reload the server; the daemon, or 'napictl enable' run again, "
        "then turns suspension on",
    )
