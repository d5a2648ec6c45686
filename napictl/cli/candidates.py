"""Candidates for Tab completion. They come straight from sysfs, as netlink is slow to load."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import click

from napictl.core.errors import Failure

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from napictl.discover.survey import Survey

Completer = Callable[[click.Context, click.Parameter, str], list[str]]

_NET = "/sys/class/net"
_PCI = "/sys/bus/pci/devices"
_NETWORK_CLASS = "0x02"


def _starting_with(words: Iterable[str], incomplete: str) -> list[str]:
    return [word for word in words if word.startswith(incomplete) and word.isprintable()]


def _entries(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _ask_other_host(
    ctx: click.Context, question: Callable[["Survey"], list[str]]
) -> list[str] | None:
    """Get candidates from the namespace of --netns or the snapshot of --from, which is slower.

    Return None if the command line has neither option.
    """
    if not (ctx.params.get("netns") or ctx.params.get("snapshot")):
        return None
    from napictl.cli.sources import open_host
    from napictl.discover.survey import Survey

    if snapshot := ctx.params.get("snapshot"):
        snapshot = os.path.abspath(os.path.expanduser(snapshot))
        if not os.path.isfile(snapshot):  # reading a pipe or the terminal would hang the shell
            return []
    try:
        with open_host(ctx.params.get("netns"), snapshot) as host:
            return question(Survey(host))
    except Failure:
        return []


def among(words: Iterable[str]) -> Completer:
    """Return a completer that offers these words."""
    return lambda _ctx, _parameter, incomplete: _starting_with(words, incomplete)


def first_words(verbs: Mapping[str, str], incomplete: str) -> list["CompletionItem"]:
    """Complete the first word: a verb, with its summary, or the IFACE of `napictl IFACE`."""
    from click.shell_completion import CompletionItem

    words = dict.fromkeys([*verbs, *_own_interfaces()])
    return [
        CompletionItem(word, help=verbs.get(word)) for word in _starting_with(words, incomplete)
    ]


def presets(_ctx: click.Context, _parameter: click.Parameter, incomplete: str) -> list[str]:
    """Complete the last name in a comma-separated list of presets."""
    from napictl.core.presets import COMMON_NAMES

    typed = incomplete[: incomplete.rfind(",") + 1]
    fresh = (name for name in COMMON_NAMES if name not in typed.split(","))
    return _starting_with((typed + name for name in fresh), incomplete)


def profiles(_ctx: object, _parameter: object, incomplete: str) -> list["CompletionItem"]:
    """Have the shell complete a file name. Our scripts read `help` as the suffix to look for."""
    from click.shell_completion import CompletionItem

    return [CompletionItem(incomplete, type="file", help=".toml")]


def namespaces(_ctx: click.Context, _parameter: click.Parameter, incomplete: str) -> list[str]:
    return _starting_with(_entries("/run/netns"), incomplete)


def interfaces(ctx: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
    """Complete an interface that isn't named yet, or a PCI address if the verb takes those."""
    if (names := _ask_other_host(ctx, _link_names)) is None:
        names = _own_interfaces()
        if "PCI" in (parameter.metavar or "") and incomplete[:1].isdigit():
            names += filter(_is_network_card, _entries(_PCI))
    taken = _typed_interfaces(ctx)
    return _starting_with((name for name in names if name not in taken), incomplete)


def _typed_interfaces(ctx: click.Context) -> Sequence[str]:
    """Return the interfaces that are already on the command line.

    While the last option lacks its value, click leaves them in `ctx.args`.
    """
    return ctx.params.get("names") or ctx.args


def _own_interfaces() -> list[str]:
    return [name for name in _entries(_NET) if name != "bonding_masters"]


def _link_names(survey: "Survey") -> list[str]:
    return sorted(link["name"] for link in survey.host.netlink("link") or ())


def _is_network_card(address: str) -> bool:
    try:
        with open(f"{_PCI}/{address}/class") as file:
            return file.read().startswith(_NETWORK_CLASS)
    except OSError:
        return False


def queues(ctx: click.Context, _parameter: click.Parameter, incomplete: str) -> list[str]:
    """Complete the last number in a list of the named interfaces' RX queues."""
    names = _typed_interfaces(ctx)
    if (numbers := _ask_other_host(ctx, lambda survey: _surveyed_queues(survey, names))) is None:
        numbers = [number for name in names for number in _own_queues(name)]
    typed = incomplete.rstrip("0123456789")
    return _starting_with((typed + number for number in sorted(set(numbers), key=int)), incomplete)


def _own_queues(name: str) -> list[str]:
    """List an interface's RX queues; for a bond or a VLAN, those of the NICs beneath it."""
    entries = _entries(f"{_NET}/{name}")
    lowers = [entry.removeprefix("lower_") for entry in entries if entry.startswith("lower_")]
    if lowers:
        return [number for lower in lowers for number in _own_queues(lower)]
    found = _entries(f"{_NET}/{name}/queues")
    return [queue.removeprefix("rx-") for queue in found if queue.startswith("rx-")]


def _surveyed_queues(survey: "Survey", names: Sequence[str]) -> list[str]:
    devices = survey.select(names).devices if names else ()
    return [str(queue.id) for device in devices for queue in device.queues if queue.type == "rx"]
