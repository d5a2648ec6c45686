"""Where an app's workers belong. These settings state intent, and planning derives the values."""

from napictl.core.cpuset import IdList, parse_list
from napictl.core.errors import BadInput
from napictl.core.settings import Setting
from napictl.kinds.base import IntentKind
from napictl.kinds.cpu_choice import CPU_WORDS, parse_cpus


def interface_names(text: object) -> list[str]:
    """List the interfaces in a value of `steer`."""
    return str(text).replace(",", " ").split()


def _parse_steer(text: str) -> str:
    if not (names := interface_names(text)):
        raise BadInput("the list is empty", "name an interface, or write on or off")
    return ",".join(names)


def _as_text(parsed: IdList | str) -> str:
    return parsed if isinstance(parsed, str) else parsed.text


STEER = Setting(
    "steer",
    "Give each worker its own queue of these NICs.",
    syntax="list",
    parser=_parse_steer,
    words=("off", "on"),
)
QUEUES = Setting(
    "queues",
    "RX queues for the workers. Default: all.",
    syntax="list",
    parser=lambda t: parse_list(t).text,
)
CPUS = Setting(
    "cpus",
    "CPUs for the workers and their queues: a list, local, isolated or none.",
    syntax="cpus",
    parser=lambda text: _as_text(parse_cpus(text)),
    words=(*CPU_WORDS, "none"),
)


class Placement(IntentKind):
    """The `steer`, `queues` and `cpus` options."""

    settings = (STEER, QUEUES, CPUS)
    derives = True
