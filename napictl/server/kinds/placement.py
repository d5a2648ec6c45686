"""Where an app's workers belong. These state intent: `napictl.placement` derives the values."""

from napictl.core.cpuset import IdList, parse_list
from napictl.core.errors import BadInput
from napictl.core.settings import Setting
from napictl.kinds.base import Intent
from napictl.kinds.cpu_choice import CPU_WORDS, parse_cpus


def interface_names(text: object) -> list[str]:
    return str(text).replace(",", " ").split()


def _parse_steer(text: str) -> str:
    if not (names := interface_names(text)):
        raise BadInput("the list is empty", "name an interface, or write on or off")
    return ",".join(names)


def _as_text(parsed: IdList | str) -> str:
    return parsed if isinstance(parsed, str) else parsed.text


STEER = Setting(
    "steer",
    "A queue of these NICs for each worker.",
    syntax="list",
    parser=_parse_steer,
    words=("off", "on"),
)
QUEUES = Setting(
    "queues", "The RX queues for that (all).", syntax="list", parser=lambda t: parse_list(t).text
)
CPUS = Setting(
    "cpus",
    "Theirs: a list, local, isolated or none.",
    syntax="cpus",
    parser=lambda text: _as_text(parse_cpus(text)),
    words=(*CPU_WORDS, "none"),
)


class Placement(Intent):
    settings = options = (STEER, QUEUES, CPUS)
    derives = True
