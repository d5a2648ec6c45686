"""The output of `enable`: each worker's queue and CPUs, and the result of the check."""

from collections.abc import Iterator
from typing import NamedTuple

from napictl.core.commands import UNDO, napictl
from napictl.core.cpuset import format_cpus, format_list
from napictl.core.keys import Slot
from napictl.core.polling import PREFER
from napictl.discover.survey import Survey
from napictl.kinds.irq import IRQ_CPUS
from napictl.render.documents import Document
from napictl.render.output import Line
from napictl.render.table import UNKNOWN, table
from napictl.server.kinds.worker_cpus import WORKER_CPUS
from napictl.server.place import AppPlan
from napictl.server.trial import Rates, Trial

_WAYS = {
    "listeners": "each new connection goes to the worker of its queue",
    "server": "it gives each connection to the worker of its queue itself",
    "ports": "its ports have a dedicated queue",
    "one-queue": "there is only one queue",
}


class WorkerRow(NamedTuple):
    """One worker and its queue. The fields are the JSON keys."""

    pid: int | None
    thread: int | None
    device: str
    queue: int | None
    napi: int | None
    irq: int | None
    irq_cpus: str | None
    worker_cpus: str | None
    prefer_busy_poll: str | None
    connections: int | None  # that the sample saw on this NAPI


def worker_rows(survey: Survey, part: AppPlan, trial: Trial, planned: bool) -> list[WorkerRow]:
    """List each worker's queue and CPUs: as read back or, if `planned`, as a dry run planned."""
    if not part.layout:
        return []
    app = survey.app(part.key)
    wanted = {(w.subject, w.setting, w.slot): str(w.value) for w in part.plan.wanted if planned}
    masks = {p.address.thread: str(p.value) for p in survey.places(app, WORKER_CPUS.name)}
    sampled = {worker.holder: worker for worker in trial.server.workers if trial.after}
    rows = []
    for rx, worker in part.layout.assignments:
        device, queue = rx.device, next(iter(rx.queues), None)
        thread, seen = (worker.thread, sampled.get(worker.holder)) if worker else (None, None)
        irq = device.irqs.get(rx.queue_irq or 0)
        irq_cpus = wanted.get((device.key, IRQ_CPUS.name, Slot.queue("rx", queue or 0)))
        cpus = wanted.get((app.key, WORKER_CPUS.name, Slot.thread(thread or 0)))
        rows.append(
            WorkerRow(
                worker.pid if worker else None,
                thread,
                device.name,
                queue,
                rx.napi.id if rx.napi.id > 0 else None,
                irq and irq.number,
                irq and (irq_cpus or format_cpus(irq.cpus)),
                cpus or masks.get(thread),
                str(worker.epoll.values[PREFER.name]) if worker and not planned else None,
                seen.napis.get(rx.napi.id, 0) if seen else None,
            )
        )
    return rows


def enable_document(part: AppPlan, workers: list[WorkerRow], trial: Trial) -> Document:
    """Return what `enable --json` adds to the keys of every command that writes."""

    def rates(of: Rates | None) -> Document | None:
        keys = ("packets_per_second", "interrupts_per_second", "busy_polled_share")
        return of and dict(zip(keys, of, strict=True))

    return {
        "way": part.layout and part.layout.way,
        "workers": [row._asdict() for row in workers],
        "early_connections": part.early,
        "before": rates(trial.before),
        "after": rates(trial.after),
        "proven": trial.proves(part),
    }


def enable_lines(part: AppPlan, workers: list[WorkerRow], trial: Trial) -> Iterator[Line]:
    """Yield the table of workers, the table of rates before and after, and the verdict."""
    if part.layout:
        yield Line("")
        yield Line(f"{part.plan.subjects[part.key].name}: {_WAYS[part.layout.way]}", "bold")
        headings = [
            "WORKER",
            "DEVICE",
            "QUEUE",
            "NAPI",
            "IRQ",
            "ON",
            "CPUS",
            "POLLS",
            "CONNECTIONS",
        ]
        cells = ([row.thread or row.pid or "?", *row[2:]] for row in workers)
        yield from table(headings, ([UNKNOWN if c is None else str(c) for c in r] for r in cells))
    if trial.after:
        yield Line("")
        measured = (("before", trial.before), ("after", trial.after))
        headings = ["", "PACKETS/S", "RX IRQS/S", "BUSY-POLLED"]
        yield from table(headings, ([when, *_cells(rates)] for when, rates in measured if rates))
    if trial.is_checked and not all(row.thread for row in workers) and any(r.irq for r in workers):
        yield Line("Only threads that are known are pinned. The daemon adds those it finds.", "dim")
    if trial.is_checked:
        yield Line(_verdict(part, trial), "bold")


def _cells(rates: Rates) -> Iterator[str]:
    for number, layout in zip(rates, (".0f", ".0f", ".0%"), strict=True):
        yield UNKNOWN if number is None else format(number, layout)


def _verdict(part: AppPlan, trial: Trial) -> str:
    if part.failure:
        return f"It has changed meanwhile: {part.failure.message}."
    if not trial.after:
        return f"It had no traffic, so nothing is proven yet. Run '{napictl('doctor')}' under load."
    if loss := trial.loss:
        return f"The packet rate fell by {loss:.0%}. Unless the load did too, run '{UNDO}'."
    if not part.layout:
        return "Its NIC defers interrupts. The server does nothing differently."
    if trial.proves(part):
        return "Suspension works, and the check found no harm."
    if part.plan.imposed:
        pids = format_list(int(item.slot.ids[0]) for item in part.plan.imposed)
        return f"Nothing is proven yet: PID {pids} must first be rid of the earlier connections."
    if trial.gaps:
        return "Nothing is proven, as the check was incomplete."
    return "The check found no harm. This load is too light to engage suspension."
