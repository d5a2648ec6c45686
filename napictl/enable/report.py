"""Where each worker ended up, and what the check showed."""

from collections.abc import Iterator
from typing import NamedTuple

from napictl.core.cpuset import format_cpus, format_list
from napictl.core.keys import (
    Slot,
)
from napictl.core.model import App
from napictl.core.polling import PREFER
from napictl.discover.survey import Survey
from napictl.enable.run import Proof
from napictl.enable.trial import Rates
from napictl.kinds.irq import IRQ_CPUS
from napictl.render.documents import Document
from napictl.render.output import Line
from napictl.render.table import UNKNOWN, table
from napictl.server.kinds.worker_cpus import WORKER_CPUS, thread_slot
from napictl.server.layout import Seat, rx_irq
from napictl.server.place import Derived

_WAYS = {
    "listeners": "each new connection goes to the worker of its queue",
    "server": "it gives each connection to the worker of its queue itself",
    "ports": "its ports have a dedicated queue",
    "one-queue": "there is only one queue",
}
_ENGAGED = 0.01  # the busy-polled share
_STEADY_RATE = 500  # packets a second; less comes in bursts


class Row(NamedTuple):
    """The fields are the JSON keys."""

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


def rows(survey: Survey, part: Derived, proof: Proof, planned: bool) -> list[Row]:
    """As read back; or, in a dry run, as `planned`."""
    if not part.layout:
        return []
    app = survey.app(part.key)
    wanted = {(w.subject, w.setting, w.slot): str(w.value) for w in part.plan.wanted if planned}
    masks = {
        place.address.thread: str(place.value) for place in survey.places(app, WORKER_CPUS.name)
    }
    found = []
    for seat in part.layout.seats:
        (source, worker), queue = seat, next(iter(seat.source.queues), None)
        device, thread = source.device, worker and worker.thread
        irq = device.irqs.get(rx_irq(source) or 0)
        irq_cpus = wanted.get((device.key, IRQ_CPUS.name, Slot.queue("rx", queue or 0)))
        cpus = wanted.get((app.key, WORKER_CPUS.name, thread_slot(thread or 0)))
        found.append(
            Row(
                worker and worker.epoll.pid,
                thread,
                device.name,
                queue,
                source.napi.id if source.napi.id > 0 else None,
                irq and irq.number,
                irq_cpus or (irq and format_cpus(irq.cpus)),
                cpus or masks.get(thread),
                None if planned else _prefers(app, seat),
                _connections(proof, seat),
            )
        )
    return found


def _prefers(app: App, seat: Seat) -> str | None:
    own = (e for e in app.epolls if seat.worker and seat.worker.epoll in e.holders)
    return next((str(epoll.values[PREFER.name]) for epoll in own), None)


def _connections(proof: Proof, seat: Seat) -> int | None:
    own = (a for a in proof.arrivals if seat.worker and seat.worker.epoll in a.epoll.holders)
    return next((a.napis.get(seat.source.napi.id, 0) for a in own if proof.after), None)


def _loss(proof: Proof) -> float | None:
    """The share by which the packet rate fell, if that is more than a load usually varies."""
    before, after = (rates and rates.packets for rates in (proof.before, proof.after))
    loss = 1 - after / before if before and after is not None and before > _STEADY_RATE else 0
    return loss if loss > 1 / 3 else None


def is_proven(part: Derived, proof: Proof) -> bool:
    share = proof.after and proof.after.busy_polled
    doubts = part.plan.imposed or proof.gaps or _loss(proof)
    return bool(share and share >= _ENGAGED and not doubts)


def document(part: Derived, workers: list[Row], proof: Proof) -> Document:
    def rates(of: Rates | None) -> Document | None:
        keys = ("packets_per_second", "interrupts_per_second", "busy_polled_share")
        return of and dict(zip(keys, of, strict=True))

    return {
        "way": part.layout and part.layout.way,
        "workers": [row._asdict() for row in workers],
        "early_connections": part.early,
        "before": rates(proof.before),
        "after": rates(proof.after),
        "proven": is_proven(part, proof),
    }


def lines(part: Derived, workers: list[Row], proof: Proof) -> Iterator[Line]:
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
    if proof.after:
        yield Line("")
        measured = (("before", proof.before), ("after", proof.after))
        headings = ["", "PACKETS/S", "RX IRQS/S", "BUSY-POLLED"]
        yield from table(headings, ([when, *_cells(rates)] for when, rates in measured if rates))
    if proof.is_checked and not all(row.thread for row in workers) and any(r.irq for r in workers):
        yield Line("Only threads that are known are pinned. The daemon adds those it finds.", "dim")
    if proof.is_checked:
        yield Line(_verdict(part, proof), "bold")


def _cells(rates: Rates) -> Iterator[str]:
    for number, layout in zip(rates, (".0f", ".0f", ".0%"), strict=True):
        yield UNKNOWN if number is None else format(number, layout)


def _verdict(part: Derived, proof: Proof) -> str:
    if part.failure:
        return f"It has changed meanwhile: {part.failure.message}."
    if not proof.after:
        return "It had no traffic, so nothing is proven yet. Run 'napictl doctor' under load."
    if loss := _loss(proof):
        return f"The packet rate fell by {loss:.0%}. Unless the load did too, run 'napictl undo'."
    if not part.layout:
        return "Its NIC defers interrupts. The server does nothing differently."
    if is_proven(part, proof):
        return "Suspension works, and the check found no harm."
    if part.plan.imposed:
        pids = format_list(int(item.slot.ids[0]) for item in part.plan.imposed)
        return f"Nothing is proven yet: PID {pids} must first be rid of the earlier connections."
    if proof.gaps:
        return "Nothing is proven, as the check was incomplete."
    return "The check found no harm. This load is too light to engage suspension."
