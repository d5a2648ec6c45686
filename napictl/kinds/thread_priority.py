"""The scheduling policy and priority of a NAPI's kernel thread."""

import errno
import os
import re
from collections.abc import Iterable, Mapping

from napictl.core.changes import Address, Change, Place, Rule, Wanted, slots_of
from napictl.core.errors import BadInput, Failure, quoted
from napictl.core.keys import (
    EVERY_SLOT,
    Slot,
)
from napictl.core.model import Device, Subject
from napictl.core.plan import Plan
from napictl.core.polling import THREADED
from napictl.core.settings import Setting, Value
from napictl.host import procfs
from napictl.host.base import Host
from napictl.kinds.base import Kind, Section, View
from napictl.kinds.napi import NapiValues
from napictl.kinds.napi_thread import ThreadCpus
from napictl.kinds.queues import export_by_queue, lacks_places, napi_places

_PLAIN = {"normal": os.SCHED_OTHER, "batch": os.SCHED_BATCH, "idle": os.SCHED_IDLE}


def _parse(text: str) -> Value:
    """A bare number is SCHED_FIFO. The rarer policies let an export say what it found."""
    if (word := text.strip().lower()) in _PLAIN:
        return word
    if found := re.fullmatch("(rr:)?([1-9][0-9]?)", word):
        return word if found[1] else int(word)
    hint = "write 1 to 99 for SCHED_FIFO, or normal; also rr:1 to rr:99, batch or idle"
    raise BadInput(f"{quoted(text)} is not a priority", hint)


THREAD_PRIORITY = Setting(
    "thread-priority",
    "SCHED_FIFO priority of NAPI threads.",
    per_queue=True,
    parser=_parse,
    words=("normal",),
)


def _priority(host: Host, thread: int) -> Value | None:
    """None for a stranger with that PID, and for SCHED_DEADLINE, which couldn't be restored."""
    found = procfs.stat(host, thread)
    if not (found and found.name.startswith("napi/")):
        return None
    priority, policy = found.priority, found.policy
    values: dict[int, Value] = {number: word for word, number in _PLAIN.items()}
    values |= {os.SCHED_FIFO: priority, os.SCHED_RR: f"rr:{priority}"}
    return values.get(policy)


def _policy(value: Value) -> tuple[int, int]:
    if isinstance(value, int):
        return os.SCHED_FIFO, value
    return (_PLAIN[value], 0) if value in _PLAIN else (os.SCHED_RR, int(value.removeprefix("rr:")))


class ThreadPriority(Kind):
    settings = options = (THREAD_PRIORITY,)
    group = "priority"
    stage = 2  # the threads may not exist before
    kept_after_undo = False
    listed_under = "napis"

    def select(self, plan: Plan, view: View, rule: Rule, subject: Subject) -> list[Slot]:
        return NapiValues().select(plan, view, rule, subject)

    def read(self, view: View, subject: Subject, setting: str) -> Iterable[Place]:
        assert isinstance(subject, Device)
        for napi, address, slots in napi_places(subject):
            if napi.thread:
                value = _priority(view.host, napi.thread)
                yield Place(address._replace(thread=napi.thread), slots, value)

    def check(self, plan: Plan, subject: Subject, asked: list[Wanted], places: list[Place]) -> None:
        assert isinstance(subject, Device)
        slots = {item.slot for item in asked if item.value != "normal"}
        starting = (c for c in plan.changes if c.setting == THREADED.name and c.old == "off")
        if not slots or any(change.subject == subject.key for change in starting):
            return
        name, reachable = subject.name, slots_of(places)
        linked = {slot for _, _, own in napi_places(subject) for slot in own}
        if not subject.kernel.lists_napis:
            message = f"{name}: this kernel doesn't tell which threads its NAPIs have"
            plan.block(subject, message, "use Linux 6.8 or later")
        elif idle := subject.why_idle:
            plan.block(subject, f"{name} {idle.reason}", idle.hint, pending=True)
        elif lacks_places(subject, slots, linked):
            message = f"{name}: its driver doesn't tell which NAPI serves which queue"
            plan.block(subject, message, "set the whole device, or pick NAPIs with --napi")
        elif not places or lacks_places(subject, slots, reachable):
            where = "" if EVERY_SLOT in slots else " on those queues"
            message = f"{name} has no NAPI thread{where} to give a priority"
            plan.block(subject, message, "set threaded to on as well", pending=True)

    def advise(self, plan: Plan, view: View) -> None:
        """Whichever of the two comes last."""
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

    def wiped_by(self, view: View, subject: Subject, changes: list[Change]) -> list[Address]:
        return ThreadCpus().wiped_by(view, subject, changes)

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        assert address.thread
        host.set_scheduler(address.thread, *_policy(values[THREAD_PRIORITY.name]))

    def explain(self, error: OSError, change: Change, settings: str) -> Failure:
        failure = super().explain(error, change, settings)
        if error.errno == errno.EPERM:
            failure.hint = "that takes CAP_SYS_NICE, and a service without RestrictRealtime"
        return failure

    def export(self, section: Section, view: View, device: Device) -> None:
        export_by_queue(section, view, device, THREAD_PRIORITY, default="normal")
