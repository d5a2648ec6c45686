"""Whether pinned IRQs really arrive on their CPUs. The kernel may accept a mask and not obey it."""

import time
from collections.abc import Iterator, Sequence

from napictl.changes import Change
from napictl.cpuset import format_cpus
from napictl.discover.irqs import IrqReader
from napictl.host.base import Host
from napictl.plan.draft import Notice
from napictl.settings import IRQ_CPUS

_WATCH_S = 0.1
_INTERRUPTS_TO_MOVE = 2  # x86 moves an IRQ while it handles the next one


def stray_irqs(host: Host, numbers: Sequence[int]) -> dict[int, bool]:
    """The IRQs outside their requested CPUs; True for those that fire and still don't move."""
    reader = IrqReader(host)
    counts = {number: reader.count(number) for number in numbers if reader.read(number).strays}
    if counts:
        time.sleep(_WATCH_S)
    fired = {n: (reader.count(n) or 0) - (count or 0) for n, count in counts.items()}
    return {n: fired[n] >= _INTERRUPTS_TO_MOVE for n in counts if reader.read(n).strays}


def delivery_notices(host: Host, changes: Sequence[Change]) -> Iterator[Notice]:
    moved = {c.target.irq: c for c in changes if c.setting == IRQ_CPUS and c.target.irq}
    strays = stray_irqs(host, list(moved))
    for number in (number for number, failed in strays.items() if failed):
        actual = format_cpus(IrqReader(host).read(number).effective_cpus)
        yield Notice(
            "warning",
            f"{moved[number].name}: the move of IRQ {number} failed: the kernel accepted CPU "
            f"{moved[number].new}, yet CPU {actual} still takes its interrupts",
        )
    if pending := frozenset(number for number, failed in strays.items() if not failed):
        yield Notice("note", f"pending: IRQ {format_cpus(pending)} will move at its next interrupt")
