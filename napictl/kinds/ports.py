"""Dedicated queues: flow rules send some ports to a queue, and RSS keeps all else off it."""

import errno
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from napictl.core.changes import Address, Change, Place, Rule, Wanted, grouped, winners
from napictl.core.commands import Command, napictl
from napictl.core.cpuset import format_list
from napictl.core.errors import Failure
from napictl.core.keys import EVERY_SLOT, Slot
from napictl.core.model import Device, Subject
from napictl.core.plan import Obstacle, Plan
from napictl.core.settings import Setting, Value
from napictl.host.base import Entry, Host
from napictl.kinds import port_list
from napictl.kinds.base import Description, ExportedSection, HostView
from napictl.kinds.channels import CHANNELS
from napictl.kinds.hooks import ResetAware
from napictl.kinds.ntuple import NTUPLE, delete_rules, flow_rules, takes_rules
from napictl.kinds.port_list import NONE, DestinationPort, from_text, to_text
from napictl.kinds.queues import queue_address, queue_slots, selected_queues
from napictl.kinds.rss import GROUP, dedicated_queues, plan_table, read_rss, rx_count, wanted_of
from napictl.kinds.scopes import QueueKind

PORTS = Setting(
    "ports",
    "Dedicate a queue to ports, such as tcp/6379.",
    syntax="list",
    neutral="",
    parser=port_list.parse,
    words=(NONE,),
)
MOST_RULES = Setting("flow-rules-max")
_NOT_OURS = "napictl leaves others' rules alone; whoever made it must change or delete it first"

QueueByPort = dict[DestinationPort, int]


class _RuleRefused(OSError):
    """The kernel's error on adding the flow rule for one port."""

    def __init__(self, error: OSError, port: DestinationPort) -> None:
        super().__init__(error.errno, error.strerror)
        self.port = port


def _port(rule: Entry) -> DestinationPort:
    return DestinationPort(rule.get("flow", ""), rule.get("port", 0))


def _routes(rules: Iterable[Entry]) -> QueueByPort:
    """Map each port that one of napictl's own rules matches to its queue."""
    return {_port(rule): rule.get("queue", -1) for rule in rules if rule["own"]}


def _ports_of(routes: QueueByPort, queue: int | None) -> str:
    """Return the list of the ports that go to a queue."""
    return to_text([port for port in routes if routes[port] == queue])


def _most_rules(host: Host, device: Device) -> int | None:
    """Return how many flow rules the device can hold; None if it doesn't tell."""
    return host.entry("flow-table", device.ifindex).get("size") or None


class Ports(ResetAware, QueueKind):
    """The ports to which each RX queue is dedicated."""

    settings = (PORTS,)
    direction = "rx"
    group = GROUP
    stage = 3  # the table is planned from the queues that were dedicated before
    kept_after_undo = False

    def select(self, plan: Plan, view: HostView, rule: Rule, subject: Subject) -> list[Slot]:
        """List the one queue that gets the ports, or any number that lose theirs."""
        assert isinstance(subject, Device)
        ports = rule.options[PORTS.name]
        if ports == NONE and rule.queues is None and rule.napis is None:
            return [EVERY_SLOT]
        if rule.queues is None:
            hint = "name it with --queues, or in a [[device.queue]] block"
            plan.block(subject, f"{subject.name}: ports needs a queue", hint)
            return []
        queues = selected_queues(plan, view, rule, subject)
        if ports != NONE and queues[1:]:
            plan.block(
                subject,
                f"{subject.name}: a flow rule leads to one queue, "
                f"so {ports} cannot go to {format_list(queues)}",
                "give each port one queue; rss-queues spreads all other traffic",
            )
            return []
        if ports != NONE:
            plan.want(subject, NTUPLE.name, EVERY_SLOT, "on", rule)
        return [Slot.queue("rx", number) for number in queues]

    def resolve(
        self, plan: Plan, view: HostView, subject: Subject, setting: str, given: Any
    ) -> Value:
        return "" if given == NONE else to_text(from_text(given))

    def read(self, view: HostView, subject: Subject, setting: str) -> Iterable[Place]:
        assert isinstance(subject, Device)
        if read_rss(view.host, subject.ifindex) and takes_rules(view.host, subject):
            routes = _routes(flow_rules(view.host, subject.ifindex))
            for rx in subject.rx.values():
                yield Place(
                    queue_address(subject, [rx]), queue_slots([rx]), _ports_of(routes, rx.id)
                )

    def refuse(self, plan: Plan, device: Device, asked: list[Wanted]) -> None:
        plan.block(
            device,
            f"{device.name} cannot dedicate a queue: its driver lacks flow rules or RSS",
            "give the server a NIC of its own, or use one queue with --channels 1",
        )

    def review(self, plan: Plan, view: HostView, subject: Subject, changes: list[Change]) -> None:
        """Plan the flow rules of all queues together, and the RSS table that goes with them."""
        assert isinstance(subject, Device)
        places, rules = view.places(subject, PORTS.name), flow_rules(view.host, subject.ifindex)
        wanted, present = wanted_of(plan, subject, PORTS.name), _routes(rules)
        # A port that is wanted on two queues goes to the later one.
        asked = sorted(winners(places, wanted), key=lambda pair: wanted.index(pair[1]))
        origins = {place.address.queue: item.origin for place, item in asked}
        routes = {port: queue for port, queue in present.items() if queue not in origins}
        for place, item in asked:
            routes |= dict.fromkeys(from_text(item.value), place.address.queue or 0)
        if refusal := _routes_refusal(view.host, subject, rules, routes, origins):
            by_override = not any(item in plan.wanted for item in wanted)
            plan.obstacles.append(Obstacle(subject.key, refusal, pending=by_override))
            plan_table(plan, view, subject, dedicated_queues(view.host, subject.ifindex))
        elif plan_table(plan, view, subject, set(routes.values())):
            for address, (slot, *_), old in places:
                if old is not None and old != (new := _ports_of(routes, address.queue)):
                    what = subject.key, subject.name, PORTS.name, slot, address
                    plan.changes.append(Change(*what, old, new, origins.get(address.queue)))
            _warn_of_other_traffic(plan, subject, rules, set(routes.values()))

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        ports, rules = from_text(values[PORTS.name]), flow_rules(host, address.ifindex)
        # Those that leave this queue, and those that come from another.
        moving = (r for r in rules if (r.get("queue") == address.queue) != (_port(r) in ports))
        delete_rules(host, moving)
        for port in sorted(ports - from_text(_ports_of(_routes(rules), address.queue))):
            entry = {"ifindex": address.ifindex, "queue": address.queue, **port._asdict()}
            try:
                host.netlink_set("flow-rule", entry)
            except OSError as error:
                raise _RuleRefused(error, port) from None

    def wiped_by(self, view: HostView, subject: Subject, changes: list[Change]) -> list[Address]:
        """List every dedicated queue, if ports or ntuple change.

        A write may take a port from another queue, and turning ntuple off takes them all.
        """
        if {change.setting for change in changes} & {PORTS.name, NTUPLE.name}:
            return [place.address for place in view.places(subject, PORTS.name) if place.value]
        return []

    def explain(self, error: OSError, change: Change, settings: Sequence[str]) -> Failure:
        port = error.port if isinstance(error, _RuleRefused) else None
        failure = super().explain(error, change, [to_text([port])] if port else settings)
        if error.errno == errno.EEXIST:
            failure.hint = _NOT_OURS
        elif error.errno in (errno.EINVAL, errno.EOPNOTSUPP) and port and port != port.over_ipv4:
            failure.hint = f"if its driver has no rules for IPv6, write {to_text([port.over_ipv4])}"
        return failure

    def describe(self, view: HostView, device: Device) -> Description:
        values = {MOST_RULES: _most_rules(view.host, device)}
        return super().describe(view, device)._replace(values=values)

    def export(self, section: ExportedSection, view: HostView, device: Device) -> None:
        """Export a block for each dedicated queue. No ports can be the whole device's."""
        for address, _, value in view.places(device, PORTS.name):
            if value:
                section.queues[address.queue or 0][PORTS.name] = value

    def advise(self, plan: Plan, view: HostView) -> None:
        for change in plan.changes:
            if refusal := _channels_refusal(
                change, _stranded_rules(view.host, change), plan.changes
            ):
                plan.obstacles.append(Obstacle(change.subject, refusal))

    @contextmanager
    def around_reset(
        self, view: HostView, change: Change, coming: Sequence[Change]
    ) -> Iterator[None]:
        if refusal := _channels_refusal(
            change, stranded := _stranded_rules(view.host, change), coming
        ):
            raise refusal
        delete_rules(view.host, stranded)
        yield


def _warn_of_other_traffic(
    plan: Plan, device: Device, rules: list[Entry], queues: set[int]
) -> None:
    if 0 in queues:
        plan.warn(
            f"{device.name}: most NICs send what they can't hash, such as ARP, to queue 0; "
            "better dedicate another"
        )
    for rule in rules:
        if not rule["own"] and rule.get("queue") in queues:
            plan.warn(
                f"{device.name}: flow rule {rule['location']}, which napictl didn't make, "
                f"also sends traffic to queue {rule['queue']}"
            )


def _routes_refusal(
    host: Host,
    device: Device,
    rules: list[Entry],
    routes: QueueByPort,
    origins: Mapping[int | None, str | None],
) -> Failure | None:
    """Return why the ports cannot go to these queues; None if they can."""
    name, present = device.name, _routes(rules)
    foreign = [rule for rule in rules if not rule["own"]]
    for rule in foreign:
        if _port(rule) in routes.keys() - present.keys():
            message = (
                f"{name}: flow rule {rule['location']} already steers {to_text([_port(rule)])}"
            )
            return Failure(message, _NOT_OURS)
    # A command sees no other queue's override, which would bring the port back some day.
    taken = (p for p in present if present[p] not in origins and routes[p] != present[p])
    for queue, ports in grouped(taken, present.__getitem__).items():
        if origins[routes[ports[0]]] is None:
            return Failure(
                f"{name}: {to_text(ports)} already goes to queue {queue}",
                f"first take it off that queue, as with '{_clearing_command(name, queue)}'",
            )
    if (most := _most_rules(host, device)) and len(routes) + len(foreign) > most:
        return Failure(
            f"{name} has room for {most - len(foreign)} flow rules, not {len(routes)}",
            "name fewer ports; each takes one rule for IPv4 and one for IPv6",
        )
    return None


def _stranded_rules(host: Host, change: Change) -> list[Entry]:
    """List the rules whose queue a change of channels removes.

    The kernel refuses while one is left.
    """
    rules = flow_rules(host, change.address.ifindex) if change.setting == CHANNELS.name else ()
    return [rule for rule in rules if rule.get("queue", -1) >= rx_count(change.new)]


def _channels_refusal(
    change: Change, stranded: list[Entry], coming: Sequence[Change]
) -> Failure | None:
    """Return why a stranded rule forbids the change; None if the plan frees them all."""
    if not stranded:  # this is asked of each of thousands of changes
        return None
    freeing = change.subject, PORTS.name, ""
    freed = {c.address.queue for c in coming if (c.subject, c.setting, c.new) == freeing}
    for rule in stranded:
        name, queue = change.name, rule["queue"]
        lost = f"queue {queue}, which {change.new} channels would remove"
        if not rule["own"]:
            return Failure(f"{name}: flow rule {rule['location']} leads to {lost}", _NOT_OURS)
        if queue not in freed:
            return Failure(
                f"{name}: {_ports_of(_routes(stranded), queue)} goes to {lost}",
                f"first run '{_clearing_command(name, queue)}'",
            )
    return None


def _clearing_command(name: str, queue: int) -> Command:
    return napictl("set", name, queues=queue, ports=NONE)
