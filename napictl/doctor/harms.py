"""Checks of the servers whose way of waiting leaves a suspended queue unpolled."""

from collections.abc import Iterable, Iterator, Sequence

from napictl.core.changes import grouped
from napictl.core.commands import Chain
from napictl.core.cpuset import format_list
from napictl.core.model import Device
from napictl.core.sockets import LOOPBACK
from napictl.core.units import MS, format_duration
from napictl.doctor.facts import Facts, suspend_timeout, suspends
from napictl.doctor.finding import Finding, Severity
from napictl.doctor.fixes import advice, names, plain_deferral
from napictl.monitor.activity import total
from napictl.server.arrivals import Arrival
from napictl.server.waits.starvation import Starvation

_FALLBACK = "The fix falls back to plain deferral"
_BUSY_LOOPBACK = 50  # packets in the sample; a health check or a scraper sends far fewer
_ENGAGED = 0.01  # the busy-polled share
_DEDICATE = "use one RX queue, or a NIC with flow rules and 'napictl enable'"
_ONE_QUEUE_EACH = {
    "memcached": "start memcached with -t and -N both set to the number of RX queues",
    "nginx": "add 'reuseport' to its listen directives, and run 'napictl enable'",
    "haproxy": "add 'shards by-thread' to its bind lines, and run 'napictl enable'",
    "redis-server": f"{_DEDICATE}, as Redis has one epoll instance",
    "valkey-server": f"{_DEDICATE}, as Valkey has one epoll instance",
}


def starved(facts: Facts) -> dict[str, Starvation]:
    """By the program's name."""
    seen = facts.starved or {}
    suspects = (arrival for arrival in facts.arrivals if arrival.prefers and arrival.pid in seen)
    return {a.app.name: seen[a.pid] for a in suspects if _fits(a, seen[a.pid], facts)}


def _fits(arrival: Arrival, starvation: Starvation, facts: Facts) -> bool:
    """The watch sees every namespace's timers, so the sample must not contradict it."""
    if arrival.obscured or arrival.traffic.untraced:
        return True
    if starvation.cause == "abandons":
        return len(arrival.napis) > 1
    # A starved queue may deliver nothing during the sample.
    fed = {None, *(device.name for device in _fed(facts.devices, [arrival]))}
    return starvation.device in fed or bool(arrival.traffic.idle) or not arrival.napis


def harms(facts: Facts) -> Iterator[Finding]:
    starvations = starved(facts)
    for name, group in grouped(facts.arrivals, lambda arrival: arrival.app.name).items():
        seen = starvations.get(name)
        cause = seen.cause if seen else None
        mixed = [a for a in group if _is_mixed(a, facts) and (facts.polls(a) or facts.app_named)]
        local = has_local_clients([a for a in group if _suspends(a, facts)])
        # Where the kernel bounds the wait, local clients too leave the queue to its timer.
        # So does a worker that is busy polling another of its queues.
        elsewhere = mixed and seen and seen.busy_polled
        if cause == "spins" and not local and not elsewhere:
            yield _zero_timeout(facts, group, seen)
        # Another queue's events have the same effect. A dry run has only the sample to go by.
        unpolled = cause == "never-polls"
        if (unpolled and not mixed) or (local and (unpolled or cause == "spins" or facts.dry_run)):
            yield _local_clients(facts, group, seen)
        if mixed or cause == "abandons":
            yield _several_napis(facts, group, mixed, seen)


def _suspends(arrival: Arrival, facts: Facts) -> bool:
    """Or may, if its remote clients were idle."""
    unseen = facts.suspending and arrival.traffic.idle and not arrival.napis
    return arrival.prefers and bool(arrival.napis.keys() & facts.suspending or unseen)


def _is_mixed(arrival: Arrival, facts: Facts) -> bool:
    return len(arrival.napis.keys() & facts.napis) > 1 and bool(_fed(facts.devices, [arrival]))


def _fed(devices: Iterable[Device], group: Sequence[Arrival]) -> list[Device]:
    ids = {napi for arrival in group for napi in arrival.napis}
    return [device for device in devices if any(napi.id in ids for napi in device.napis)]


def _suspended(facts: Facts, group: Sequence[Arrival], seen: Starvation | None) -> list[Device]:
    devices = [device for device in facts.devices if any(map(suspends, device.napis))]
    named = [device for device in devices if seen and device.name == seen.device]
    return _fed(devices, group) or named or ([] if any(a.napis for a in group) else devices)


def _only(devices: Sequence[Device]) -> str | None:
    return devices[0].name if len(devices) == 1 else None


def _timeout(devices: Sequence[Device]) -> str:
    return format_duration(max((suspend_timeout(n) for d in devices for n in d.napis), default=0))


def _zero_timeout(facts: Facts, group: Sequence[Arrival], seen: Starvation | None) -> Finding:
    devices = _suspended(facts, group, seen)
    keep = advice(
        group,
        {"haproxy": "remove 'busy-polling' from HAProxy's configuration"},
        "turn off the program's own spinning",
    )
    return Finding(
        "epoll-zero-timeout",
        "warning",
        _only(devices),
        f"{names(group)} stays awake without polling, so packets wait up to {_timeout(devices)}: "
        "it calls epoll_wait with a timeout of 0, or local events keep it busy. To keep "
        f"suspension, {keep}. {_FALLBACK}",
        plain_deferral(devices, group),
    )


def _local_clients(facts: Facts, group: Sequence[Arrival], seen: Starvation | None) -> Finding:
    devices = _suspended(facts, group, seen)
    loopback = any(arrival.traffic.packets[LOOPBACK] for arrival in group)
    source = "loopback clients" if loopback else "other events, such as a Unix socket's,"
    wait = f"for {seen.longest_gap_ns // MS}ms or more" if seen else "for as long as that lasts"
    return Finding(
        "epoll-local-clients",
        "warning",
        _only(devices),
        f"{source} {'keep' if seen else 'may keep'} {names(group)} too busy to poll, yet their "
        f"events keep IRQs suspended, so all traffic on its queue waits {wait}, ssh "
        f"included. To keep suspension, give local clients a server of their own. {_FALLBACK}",
        plain_deferral(devices, group),
    )


def has_local_clients(arrivals: Sequence[Arrival]) -> bool:
    return sum(arrival.traffic.packets[LOOPBACK] for arrival in arrivals) >= _BUSY_LOOPBACK


def is_proxy(arrivals: Sequence[Arrival]) -> bool:
    """It has about as many outgoing connections as clients, unlike a server with a replica."""
    outgoing = sum(a.traffic.outgoing[napi] for a in arrivals for napi in a.napis)
    return 4 * outgoing > sum(sum(arrival.napis.values()) for arrival in arrivals)


def _several_napis(
    facts: Facts, group: Sequence[Arrival], mixed: Sequence[Arrival], seen: Starvation | None
) -> Finding:
    suspended = _suspended(facts, group, seen) if any(a.prefers for a in group) else []
    device = _only(_fed(facts.devices, mixed) or suspended)
    severity: Severity = "warning" if seen or any(map(facts.polls, mixed)) else "info"
    fallback: Chain | None = plain_deferral(suspended, group) if suspended else None
    wait = f"up to {_timeout(suspended)}" if suspended else "for an interrupt or a timeout"
    effect = f"an instance polls only one, and the others wait {wait}"
    if is_proxy(mixed):
        message = f"the replies of {names(group)}'s upstream servers come on any queue; {effect}"
        keep = "use one RX queue, as steering its clients doesn't move those replies"
        finding = Finding("proxy-several-napis", severity, device, message, keep)
    else:
        instances = f"{len(mixed)} epoll instances" if mixed[1:] else "an epoll instance"
        widest = max((arrival.napis.keys() & facts.napis for arrival in mixed), key=len, default=())
        example = f", such as {format_list(widest)}" if widest else ""
        message = f"several NAPIs feed {instances} of {names(group)}{example}; {effect}"
        if enable := facts.enabling.get(group[0].app.name):
            return Finding("epoll-several-napis", severity, device, message, enable)
        keep = advice(group, _ONE_QUEUE_EACH, "give each worker one queue, or use one RX queue")
        finding = Finding("epoll-several-napis", severity, device, message, keep)
    if not fallback:
        return finding
    message = f"{message}. To keep suspension, {keep}. {_FALLBACK}"
    return finding._replace(message=message, fix=fallback)


def verdict(facts: Facts) -> Iterator[Finding]:
    activity, unpolled = facts.activity, bool(starved(facts))
    users = [a for a in facts.arrivals if a.prefers and a.napis.keys() & facts.suspending]
    if activity is None or not (users or unpolled):
        return
    devices = _suspended(facts, users, None)
    share = activity.busy_polled_share
    fired = total(d.rx_interrupts for d in activity.devices if d.device in devices)
    rate = activity.per_second(fired)
    mixed = any(_is_mixed(arrival, facts) for arrival in users)
    if unpolled or mixed:
        queues = "a queue goes unpolled" if unpolled else "queues wait for their turn"
    else:
        queues = (
            "unpolled queues not checked" if facts.starved is None else "no queue goes unpolled"
        )
    polled = "busy-polled share unknown" if share is None else f"{share:.0%} busy-polled"
    if activity.pollable == 0:
        polled = "no packet got through"
    interrupts = "interrupt rate unknown" if rate is None else f"{rate:.0f} interrupts/s"
    figures, device = f"{polled}, {interrupts}, {queues}", _only(devices)
    if unpolled or mixed:
        message = f"suspension does not work: {figures}"
        yield Finding("suspension-failing", "info", device, message, None)
    elif share is None or share < _ENGAGED:
        state = "on" if share is None else "on, but this load hardly engages it"
        message = f"suspension is {state}: {figures}"
        yield Finding("suspension-unconfirmed", "info", device, message, None)
    else:
        yield Finding("suspension-working", "info", device, f"suspension works: {figures}", None)
