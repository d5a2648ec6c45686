"""What the shell offers on Tab. Reads sysfs directly, as netlink is too slow to load."""

import os
from collections.abc import Callable, Iterable

import click

from napictl.presets import COMMON_NAMES

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _starting(words: Iterable[str], incomplete: str) -> list[str]:
    return [word for word in words if word.startswith(incomplete) and word.isprintable()]


def _entries(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def among(words: Iterable[str]) -> Completer:
    return lambda _ctx, _parameter, incomplete: _starting(words, incomplete)


presets = among(COMMON_NAMES)


def namespaces(_ctx: click.Context, _parameter: click.Parameter, incomplete: str) -> list[str]:
    return _starting(_entries("/run/netns"), incomplete)


def interfaces(ctx: click.Context, _parameter: click.Parameter, incomplete: str) -> list[str]:
    if ctx.params.get("netns") or ctx.params.get("snapshot"):
        return []
    taken = {"bonding_masters", *(ctx.params.get("names") or ())}
    return _starting((name for name in _entries("/sys/class/net") if name not in taken), incomplete)


def queues(ctx: click.Context, _parameter: click.Parameter, incomplete: str) -> list[str]:
    names = ctx.params.get("names") or ctx.args
    found = {q for name in names for q in _entries(f"/sys/class/net/{name}/queues")}
    numbers = sorted(int(queue[3:]) for queue in found if queue.startswith("rx-"))
    typed = incomplete.rstrip("0123456789")
    return _starting((f"{typed}{number}" for number in numbers), incomplete)
