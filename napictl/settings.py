"""Every setting, declared once. Flags, profile keys, JSON keys and columns derive from these."""

from typing import NamedTuple

from napictl.errors import BadInput, quoted
from napictl.units import format_duration, looks_like_microseconds, parse_count, parse_timeout

Value = int | str


class Setting(NamedTuple):
    name: str
    help: str
    column: str
    maximum: int = 0
    is_duration: bool = False
    choices: tuple[str, ...] = ()  # the kernel's number for a choice is its index
    attribute: int | None = None  # in the netdev family's NAPI attribute set
    sysfs_file: str | None = None

    @property
    def identifier(self) -> str:
        return self.name.replace("-", "_")

    @property
    def json_key(self) -> str:
        return self.identifier + ("_ns" if self.is_duration else "")

    @property
    def metavar(self) -> str:
        return "|".join(self.choices) or ("T" if self.is_duration else "N")

    def parse(self, text: str) -> Value:
        if self.choices:
            choice = text.strip().lower().replace("_", "-")
            if choice not in self.choices:
                raise BadInput(f"{quoted(text)} is not a choice", f"write one of {self.metavar}")
            return choice
        number = parse_timeout(text) if self.is_duration else parse_count(text)
        if number > self.maximum:
            raise BadInput(
                f"{quoted(text)} is more than the kernel takes",
                f"the highest value is {self.format(self.maximum)}",
            )
        return number

    def doubt(self, text: str) -> str | None:
        """A warning for a value that is valid, but probably not what was meant."""
        if self.is_duration and looks_like_microseconds(text):
            number = int(text)
            return f"{self.name} {number} means {number}ns; for microseconds, write {number}us"
        return None

    def format(self, value: Value) -> str:
        return format_duration(value) if self.is_duration and isinstance(value, int) else str(value)

    def to_kernel(self, value: Value) -> int:
        return self.choices.index(value) if isinstance(value, str) else value

    def from_kernel(self, number: int | None) -> Value | None:
        if number is None or not self.choices:
            return number
        return self.choices[number] if 0 <= number < len(self.choices) else None


DEFER = Setting(
    "defer-hard-irqs",
    "Empty polls before the IRQ is unmasked.",
    column="DEFER",
    maximum=2**31 - 1,
    attribute=5,
    sysfs_file="napi_defer_hard_irqs",
)
GRO_FLUSH = Setting(
    "gro-flush-timeout",
    "Time between those polls, such as 20us.",
    column="GRO",
    maximum=2**64 - 1,
    is_duration=True,
    attribute=6,
    sysfs_file="gro_flush_timeout",
)
SUSPEND = Setting(
    "irq-suspend-timeout",
    "Longest time that a busy program keeps the IRQ masked.",
    column="SUSPEND",
    maximum=2**64 - 1,
    is_duration=True,
    attribute=7,
)
THREADED = Setting(
    "threaded",
    "Poll in a kernel thread.",
    column="THREAD",
    choices=("off", "on", "busy-poll"),
    attribute=8,
    sysfs_file="threaded",
)
NAPI_SETTINGS = (DEFER, GRO_FLUSH, SUSPEND, THREADED)

PREFER = Setting(
    "prefer-busy-poll", "Let epoll_wait poll the queue.", column="PREFER", choices=("off", "on")
)
USECS = Setting(
    "busy-poll-usecs", "Microseconds to poll before sleeping.", column="USECS", maximum=2**31 - 1
)
BUDGET = Setting(
    "busy-poll-budget", "Packets per poll; 0 means 8.", column="BUDGET", maximum=2**16 - 1
)
EPOLL_SETTINGS = (PREFER, USECS, BUDGET)

BY_NAME = {setting.name: setting for setting in NAPI_SETTINGS + EPOLL_SETTINGS}

# What napictl changes besides. These have no option of their own; CPU sets are canonical lists.
CHANNELS = "channels"
IRQ_CPUS = "irq-cpus"
XPS_CPUS = "xps-cpus"
THREAD_CPUS = "thread-cpus"
CPU_SETTINGS = (IRQ_CPUS, XPS_CPUS, THREAD_CPUS)


def format_value(name: str, value: Value | None) -> str:
    if value is None:
        return "?"
    return BY_NAME[name].format(value) if name in BY_NAME else str(value) or "none"
