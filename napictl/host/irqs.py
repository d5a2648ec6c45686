"""Interrupts: which belong to a device, what they are called and where they go."""

import posixpath
import re
import time
from collections.abc import Sequence
from functools import cache, cached_property

from napictl.core.cpuset import CpuSet, read_list, read_mask
from napictl.core.model import Irq
from napictl.host.base import Host

# What precedes the action names in /proc/interrupts. A chip's name may hold spaces, so the
# anchor is the trigger: "5-edge" on x86, "27 Level" on arm64, or "PCI-MSI-edge" of old.
_TRIGGER = r"(?:\s(?:Level|Edge)(?:\s+-\S+)?|\S*-(?:edge|fasteoi|level|percpu|event))(?:\s+|$)"
_WATCH_S = 0.1
_INTERRUPTS_TO_MOVE = 2  # x86 moves an IRQ while it handles the next one


def numbers_in(host: Host, folder: str, prefix: str = "") -> list[int]:
    """List the N of a folder's entries that are called PREFIX + N, in numeric order."""
    matches = (re.fullmatch(prefix + "([0-9]{1,10})", name) for name in host.listdir(folder))
    return sorted(int(match[1]) for match in matches if match)


def own_vectors(host: Host, bus_path: str | None) -> tuple[list[int], bool]:
    """Return a device's IRQ numbers, and whether they are one legacy line and not MSI vectors."""
    if not bus_path:
        return [], False
    owners = [bus_path]
    if re.fullmatch(r"virtio[0-9]+|.+\.sf\.[0-9]+", posixpath.basename(bus_path)):
        owners.append(posixpath.dirname(bus_path))
    for owner in owners:
        for folder in ("msi_irqs", "irqs"):
            if numbers := numbers_in(host, f"{owner}/{folder}"):
                for number in numbers:
                    host.read(f"{owner}/{folder}/{number}")  # a recording keeps only what is read
                return numbers, False
    for owner in owners:
        if line := host.read_int(f"{owner}/irq"):
            return [line], True
    return [], False


class IrqReader:
    """Reads IRQs from procfs and sysfs. `once` is `read` with a cache."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.once = cache(self.read)  # a hundred representors may list the same vectors

    def read(self, number: int) -> Irq:
        """Read an IRQ's names and CPUs, and whether the kernel manages its affinity."""
        folder = f"/proc/irq/{number}"
        cpus, effective = (self._cpus(f"{folder}/{kind}_affinity") for kind in ("smp", "effective"))
        mode = self._host.mode(f"{folder}/smp_affinity")
        managed = mode is not None and not mode & 0o200
        return Irq(number, self._names(number), cpus, effective or None, managed)

    def _cpus(self, path: str) -> CpuSet | None:
        listed = read_list(self._host.read(f"{path}_list"))
        return read_mask(self._host.read(path)) if listed is None else listed

    def count(self, number: int) -> int | None:
        """Return how often an IRQ has fired; None if the kernel doesn't tell."""
        counts = (self._host.read(f"/sys/kernel/irq/{number}/per_cpu_count") or "").split(",")
        try:
            return sum(map(int, counts))
        except ValueError:
            return None

    def strays(self, numbers: Sequence[int]) -> dict[int, bool]:
        """Find the IRQs outside their requested CPUs, and watch them for a moment.

        Each maps to True if it fired and still didn't move, and to False if it may only be idle.
        """
        counts = {number: self.count(number) for number in numbers if self.read(number).strays}
        if counts:
            time.sleep(_WATCH_S)
        fired = {n: (self.count(n) or 0) - (count or 0) for n, count in counts.items()}
        return {n: fired[n] >= _INTERRUPTS_TO_MOVE for n in counts if self.read(n).strays}

    @cached_property
    def actions(self) -> list[tuple[int, str]]:
        """List every IRQ handler as a number and a name, for devices that list no IRQ in sysfs."""
        names = {number: _actions(line) for number, line in self._lines.items()}
        names = names or {n: self._names(n) for n in numbers_in(self._host, "/sys/kernel/irq")}
        return [(number, name) for number, own in names.items() for name in own]

    def _names(self, number: int) -> tuple[str, ...]:
        actions = self._host.read(f"/sys/kernel/irq/{number}/actions")
        if actions is None:
            return _actions(self._lines.get(number, ""))
        return _split(actions)

    @cached_property
    def _lines(self) -> dict[int, str]:
        """Map each IRQ to its line of /proc/interrupts, without the counts."""
        lines = {}
        for line in (self._host.read("/proc/interrupts") or "").splitlines():
            label, _, rest = line.partition(":")
            if re.fullmatch(r"\s*[0-9]{1,10}", label):
                # One count per online CPU comes first.
                lines[int(label)] = rest.lstrip("0123456789 \t")[:4096]
        return lines


def _actions(description: str) -> tuple[str, ...]:
    """Return the handlers' names in a line of /proc/interrupts."""
    trigger = re.search(_TRIGGER, description)
    if trigger:
        return _split(description[trigger.end() :])
    # Without a trigger, only the column gap parts the names from the chip and its number.
    columns = re.split(r"\s{2,}", description.strip())
    return _split(columns[-1]) if len(columns) > 1 and not columns[-1].isdigit() else ()


def _split(actions: str) -> tuple[str, ...]:
    names = (name.strip() for name in actions.split(","))
    return tuple(name for name in names if name and name != "(null)")
