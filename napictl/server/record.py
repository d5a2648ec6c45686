"""Observations as JSON, and back."""

from collections import Counter
from dataclasses import fields
from typing import Any

from napictl.core.keys import AppKey, parse_app_key
from napictl.core.model import App, Descriptor, Epoll, Process
from napictl.core.polls import Task
from napictl.core.sockets import HeldListener, Listener
from napictl.server.model import NapiState, Observation, Starvation, Surroundings, Traffic, Worker


def to_json(value: object) -> Any:
    """Turn an observation, or any part of it, into lists, numbers and text."""
    if isinstance(value, AppKey):
        return str(value)
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Worker | Traffic):
        return {each.name: to_json(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, dict):
        return [to_json(pair) for pair in value.items()]
    if isinstance(value, tuple | frozenset):
        return [
            to_json(item) for item in (sorted(value) if isinstance(value, frozenset) else value)
        ]
    return value


def from_json(stored: Any) -> Observation:
    """Read what `to_json` made of an observation. Raises TypeError or ValueError if it is not."""
    app, workers, listeners, udp, napi_option, early, surroundings, neighbours, starved = stored
    key, name, processes, epolls, _ = app
    napis, online, *flags = surroundings
    return Observation(
        App(
            parse_app_key(key),
            name,
            tuple(Process(*p) for p in processes),
            tuple(map(_epoll, epolls)),
        ),
        tuple(_worker(**worker) for worker in workers),
        tuple(
            HeldListener(_listener(*listener), Descriptor(*holder), frozenset(inodes))
            for listener, holder, inodes in listeners
        ),
        tuple(_listener(*listener) for listener in udp),
        napi_option,
        early,
        Surroundings(
            {n: NapiState(*state) for n, state in napis}, online and frozenset(online), *flags
        ),
        tuple(_worker(**worker) for worker in neighbours),
        tuple(_starvation(*starvation) for starvation in starved or ()),
    )


def _starvation(device: str, queue: int | None, napi: int, task: Any, *rest: Any) -> Starvation:
    return Starvation(device, queue, napi, task and Task(*task), *rest)


def _epoll(stored: Any) -> Epoll:
    holders, values = stored
    return Epoll(tuple(Descriptor(*holder) for holder in holders), dict(values))


def _listener(
    protocol: str, address: str, port: int, device: int | None, dual: bool, inodes: list[int]
) -> Listener:
    return Listener(protocol, bytes.fromhex(address), port, device, dual, tuple(inodes))


def _worker(**stored: Any) -> Worker:
    traffic = stored["traffic"]
    traffic = traffic | {
        k: Counter(dict(traffic[k])) for k in ("connections", "outgoing", "packets")
    }
    stored |= {name: frozenset(stored[name]) for name in ("listeners", "cpus", "busy_cpus")}
    stored |= {
        "epoll": _epoll(stored["epoll"]),
        "key": parse_app_key(stored["key"]),
        "traffic": Traffic(**traffic),
        "unsampled": stored["unsampled"] and tuple(stored["unsampled"]),
        "threads": tuple(stored["threads"]),
    }
    return Worker(**stored)
