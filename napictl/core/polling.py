"""The settings of a NAPI and of an epoll instance, which the model holds and presets combine."""

from napictl.core.settings import Setting

DEFER = Setting(
    "defer-hard-irqs", "Empty polls before the IRQ is unmasked.", "DEFER", per_queue=True
)
_TIMEOUT = Setting("", syntax="duration", maximum=2**64 - 1, per_queue=True)
GRO_FLUSH = _TIMEOUT._replace(
    name="gro-flush-timeout", help="Time between polls while masked, as 20us.", column="GRO"
)
SUSPEND = _TIMEOUT._replace(
    name="irq-suspend-timeout",
    help="How long each event of a busy program keeps the IRQ masked.",
    column="SUSPEND",
)
THREADED = Setting(
    "threaded",
    "Poll in a kernel thread.",
    "THREAD",
    "choice",
    choices=("off", "on", "busy-poll"),
    per_queue=True,
)
NAPI_SETTINGS = (DEFER, GRO_FLUSH, SUSPEND, THREADED)

PREFER = Setting(
    "prefer-busy-poll", "Let epoll_wait poll the queue.", "PREFER", "choice", choices=("off", "on")
)
USECS = Setting("busy-poll-usecs", "Microseconds to poll before sleeping.", "USECS")
BUDGET = Setting("busy-poll-budget", "Packets per poll; 0 means 8.", "BUDGET", maximum=2**16 - 1)
EPOLL_SETTINGS = (PREFER, USECS, BUDGET)
