"""The output of `app show`: a program's epoll instances, as text and as JSON."""

from collections.abc import Iterator, Mapping, Sequence

from napictl.core.changes import Place, grouped
from napictl.core.cpuset import format_cpus, format_list
from napictl.core.model import App
from napictl.core.polling import EPOLL_SETTINGS, NAPI_SETTINGS
from napictl.core.sockets import LOOPBACK, NO_NAPI
from napictl.core.units import counted
from napictl.render.devices import VALUE_COLUMNS, value_cells
from napictl.render.documents import Document, values_document
from napictl.render.output import Line
from napictl.render.table import UNKNOWN, short_list, table
from napictl.server.kinds.steering import OFF
from napictl.server.model import RxNapi, Worker
from napictl.server.sampling import WINDOW_S

NapisById = Mapping[int, RxNapi]


def app_lines(
    app: App, workers: Sequence[Worker], feeding: NapisById, steering: Sequence[Place] | None
) -> list[Line]:
    """Return the table of epoll instances, the table of the NAPIs that feed them, and notes."""
    title = f"{app.name}: {counted(len(workers), 'epoll instance')}"
    if len(app.processes) > 1:
        title += f" in {len(app.processes)} processes"
    settings = (setting.column for setting in EPOLL_SETTINGS)
    instances = table(
        ["PID", "FD", *settings, "THREAD", "CPUS", "SOCKETS", "NAPIS"], map(_row, workers)
    )
    napis = table(
        ["NAPI", "DEVICE", "QUEUE", "IRQ", "ON", *VALUE_COLUMNS],
        [_napi_row(rx) for _, rx in sorted(feeding.items())],
    )
    notes = [Line(note, "dim") for note in _notes(workers, feeding)]
    for value, own in grouped(steering or (), lambda place: place.value).items():
        if value != OFF:
            ports = format_list(place.address.port or 0 for place in own)
            notes.insert(0, Line(f"Connections to port {ports} are steered by NAPI: {value}."))
    return [Line(title, "bold"), *instances, *([Line(""), *napis] if napis else []), *notes]


def _row(worker: Worker) -> list[str]:
    (first, *_), values = worker.epoll
    threads = worker.threads
    return [
        str(first.pid),
        str(first.fd),
        *(setting.format(values[setting.name]) for setting in EPOLL_SETTINGS),
        counted(len(threads), "thread") if threads[1:] else format_list(threads) or UNKNOWN,
        short_list(worker.cpus) if worker.cpus else UNKNOWN,
        "unknown" if worker.sockets is None else str(worker.sockets),
        "unknown" if worker.unsampled else short_list(worker.traffic.napis),
    ]


def _napi_row(rx: RxNapi) -> list[str]:
    irq = rx.irq
    return [
        str(rx.napi.id),
        rx.device.name,
        f"rx {format_list(rx.queues)}" if rx.queues else UNKNOWN,
        str(irq.number) if irq else UNKNOWN,
        (irq and format_cpus(irq.effective_cpus)) or UNKNOWN,
        *value_cells(rx.napi),
    ]


def _notes(workers: Sequence[Worker], feeding: NapisById) -> Iterator[str]:
    """Yield the notes beneath the tables: shared instances, and what the sample could not tell."""
    for first, *others in (worker.epoll.holders for worker in workers):
        if others:
            places = [f"PID {holder.pid} fd {holder.fd}" for holder in others]
            more = f" and {len(places) - 3} more" if places[3:] else ""
            yield f"PID {first.pid} fd {first.fd} is also {', '.join(places[:3])}{more}."
    for reason, hint in dict.fromkeys(a.unsampled for a in workers if a.unsampled):
        yield f"The NAPIs are unknown: {reason}{f'; {hint}' if hint else ''}."
    seen = [worker.traffic for worker in workers if not worker.unsampled]
    ids = {napi for traffic in seen for napi in traffic.napis}
    window = f"the sample of {WINDOW_S} s"
    if len(seen) == len(workers) and not any(t.packets or t.untraced for t in seen):
        yield f"No packet came in {window}, so no NAPI is known; run it again while clients send."
    elif idle := sum(traffic.idle for traffic in seen):
        yield f"{counted(idle, 'connection')} had no packet in {window}; their NAPIs are unknown."
    for napi, way in ((LOOPBACK, "over loopback"), (NO_NAPI, "from a device with no NAPI id")):
        if count := sum(traffic.connections[napi] for traffic in seen):
            yield f"{counted(count, 'connection')} got packets {way}, which nothing can poll."
    if any(traffic.untraced for traffic in seen):
        yield "Some flows were too short, or share a UDP port, so their instance is unknown."
    if foreign := ids - feeding.keys():
        yield f"NAPI {short_list(foreign)} is gone, or in another network namespace (--netns)."


def app_document(
    app: App, workers: Sequence[Worker], feeding: NapisById, steering: Sequence[Place] | None
) -> Document:
    """Return what `app show --json` prints."""
    listeners = [{"port": p.address.port, "steering": p.value} for p in steering or ()]
    return {
        "app": app.name,
        "processes": [{"pid": process.pid, "name": process.name} for process in app.processes],
        "epolls": [_epoll(worker, feeding) for worker in workers],
        "listeners": None if steering is None else listeners,
    }


def _epoll(worker: Worker, feeding: NapisById) -> Document:
    (first, *others), values = worker.epoll
    napis = [_napi(n, count, feeding.get(n)) for n, count in worker.traffic.napis.items()]
    return {
        "pid": first.pid,
        "fd": first.fd,
        "shared_with": [{"pid": holder.pid, "fd": holder.fd} for holder in others],
        **values_document(EPOLL_SETTINGS, values),
        "threads": list(worker.threads) or None,
        "worker_cpus": format_cpus(worker.cpus or None),
        "sockets": worker.sockets,
        "sampled": worker.traffic.sampled,
        "napis": None if worker.unsampled else napis,
    }


def _napi(napi_id: int, sockets: int, rx: RxNapi | None) -> Document:
    irq = rx.irq if rx else None
    return {
        "id": napi_id,
        "sockets": sockets,
        "device": rx.device.name if rx else None,
        "queues": (rx.queues or None) if rx else None,
        "irq": irq.number if irq else None,
        "cpus": format_cpus(irq.cpus) if irq else None,
        "effective_cpus": format_cpus(irq.effective_cpus) if irq else None,
        **values_document(NAPI_SETTINGS, rx.napi.values if rx else {}),
    }
