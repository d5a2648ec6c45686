"""The scheduling policy and priority of a NAPI's kernel thread."""

import errno
import os
import re
from collections.abc import Mapping, Sequence

from napictl.core.changes import Address, Change, Place, Wanted
from napictl.core.errors import BadInput, Failure, quoted
from napictl.core.keys import EVERY_SLOT
from napictl.core.model import Device, Napi, Subject
from napictl.core.plan import Plan
from napictl.core.polling import THREADED
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import HostView
from napictl.kinds.napi_thread import ThreadKind

_PLAIN = {"normal": os.SCHED_OTHER, "batch": os.SCHED_BATCH, "idle": os.SCHED_IDLE}


def _parse(text: str) -> Value:
    """Return the priority in a text. A bare number is SCHED_FIFO.

    The rarer policies are accepted so that an export can say what it found.
    """
    if (word := text.strip().lower()) in _PLAIN:
        return word
    if found := re.fullmatch("(rr:)?([1-9][0-9]?)", word):
        return word if found[1] else int(word)
    hint = "write 1 to 99 for SCHED_FIFO, or normal; also rr:1 to rr:99, batch or idle"
    raise BadInput(f"{quoted(text)} is not a priority", hint)


THREAD_PRIORITY = Setting(
    "thread-priority",
    "SCHED_FIFO priority of NAPI threads.",
    parser=_parse,
    words=("normal",),
    neutral="normal",
)


def _policy(value: Value) -> tuple[int, int]:
    """Return the kernel's policy and priority for a value."""
    if isinstance(value, int):
        return os.SCHED_FIFO, value
    return (_PLAIN[value], 0) if value in _PLAIN else (os.SCHED_RR, int(value.removeprefix("rr:")))


class ThreadPriority(ThreadKind):
    """The priority of each NAPI's thread."""

    settings = (THREAD_PRIORITY,)

    def get(self, host: Host, device: Device, napi: Napi, setting: str) -> Value | None:
        """Return the thread's priority.

        None if its PID is a stranger's, and for SCHED_DEADLINE, which could not be restored.
        """
        from napictl.host import procfs

        found = procfs.stat(host, napi.thread) if napi.thread else None
        if not (found and found.name.startswith("napi/")):
            return None
        values: dict[int, Value] = {number: word for word, number in _PLAIN.items()}
        values |= {os.SCHED_FIFO: found.priority, os.SCHED_RR: f"rr:{found.priority}"}
        return values.get(found.policy)

    def check(self, plan: Plan, subject: Subject, asked: list[Wanted], places: list[Place]) -> None:
        """Check for threads, unless the plan starts some."""
        starting = (c for c in plan.changes if c.setting == THREADED.name and c.old == "off")
        if not any(change.subject == subject.key for change in starting):
            super().check(plan, subject, asked, places)

    def refuse(self, plan: Plan, device: Device, asked: list[Wanted]) -> None:
        where = "" if EVERY_SLOT in self._needed_slots(asked) else " on those queues"
        message = f"{device.name} has no NAPI thread{where} to give a priority"
        plan.block(device, message, "set threaded to on as well", pending=True)

    def advise(self, plan: Plan, view: HostView) -> None:
        """Warn of a real-time thread that busy-polls, whichever of the two is set last."""
        new = {(c.subject, c.address.napi, c.setting): c.new for c in plan.changes}
        for key in dict.fromkeys(
            w.subject for w in plan.wanted if w.setting in (THREADED.name, THREAD_PRIORITY.name)
        ):
            device = plan.subjects[key]
            assert isinstance(device, Device)
            present = {p.address.napi: p.value for p in view.places(device, THREAD_PRIORITY.name)}
            for napi in device.napis:
                mode = new.get((key, napi.id, THREADED.name), napi.values.get(THREADED.name))
                priority = new.get((key, napi.id, THREAD_PRIORITY.name), present.get(napi.id))
                if mode == "busy-poll" and priority not in (None, *_PLAIN):
                    plan.warn(
                        f"{device.name}: a real-time thread that busy-polls starves all else on "
                        "its CPU; pin it to an isolated one"
                    )

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        assert address.thread
        host.set_scheduler(address.thread, *_policy(values[THREAD_PRIORITY.name]))

    def explain(self, error: OSError, change: Change, settings: Sequence[str]) -> Failure:
        failure = super().explain(error, change, settings)
        if error.errno == errno.EPERM:
            failure.hint = "that takes CAP_SYS_NICE, and a service without RestrictRealtime"
        return failure
