"""Changes and stored wishes for a person, folded."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from napictl.changes import EVERY_SLOT, Change, Rank, Wish
from napictl.render.output import Line
from napictl.render.table import UNKNOWN, keeps_step, runs, series, short_list, table
from napictl.settings import CPU_SETTINGS, Value, format_value


def change_lines(changes: Iterable[Change]) -> list[Line]:
    groups = defaultdict(list)
    for change in changes:
        groups[change.name, change.setting, _kind(change), change.origin].append(change)
    rows = [
        [name, _where(run), setting, _values(run, "old"), _values(run, "new"), origin or UNKNOWN]
        for (name, setting, _, origin), group in groups.items()
        for run in _folded(sorted(group, key=_number))
    ]
    return table(["TARGET", "WHERE", "SETTING", "OLD", "NEW", "FROM"], rows)


def _kind(change: Change) -> str:
    target = change.target
    if target.fd is not None:
        return f"PID {target.pid} fd"
    return target.queue_type or ("IRQ" if target.irq else "NAPI" if target.napi else "")


def _number(change: Change) -> int:
    target = change.target
    return next((n for n in (target.fd, target.queue, target.irq, target.napi) if n is not None), 0)


def _single_cpu(value: Value | None) -> int | None:
    return int(value) if isinstance(value, str) and value.isdigit() else None


def _folded(group: list[Change]) -> list[list[Change]]:
    if group[0].setting not in CPU_SETTINGS or len({change.new for change in group}) == 1:
        alike = defaultdict(list)
        for change in group:
            alike[change.old, change.new].append(change)
        return list(alike.values())
    return runs(group, _continues)


def _continues(run: list[Change], change: Change) -> bool:
    if not keeps_step([_number(c) for c in run[-2:]], _number(change)):
        return False
    for side in ("old", "new"):
        values = [getattr(c, side) for c in (*run[-2:], change)]
        cpus = [_single_cpu(value) for value in values]
        if len(set(values)) > 1 and (None in cpus or not keeps_step(cpus[:-1], cpus[-1])):
            return False
    return True


def _where(run: list[Change]) -> str:
    kind, numbers = _kind(run[0]), [_number(change) for change in run]
    if not kind:
        return "device"
    uniform = len({(change.old, change.new) for change in run}) == 1
    return f"{kind} {short_list(numbers) if uniform else series(numbers)}"


def _values(run: list[Change], side: str) -> str:
    values = [getattr(change, side) for change in run]
    if len(set(values)) == 1:
        return format_value(run[0].setting, values[0])
    return series([_single_cpu(value) for value in values])


def wish_rows(wishes: Sequence[Wish]) -> list[list[str]]:
    """Kind, target, place, setting, value and origin; one row for slots that are alike."""
    groups = defaultdict(list)
    for wish in wishes:
        kind, _, number = wish.slot.partition("-")
        if not number.isdigit():
            kind = "all" if wish.slot == EVERY_SLOT else wish.slot
        # Pins differ from queue to queue; listing each would drown the rest.
        value = "" if wish.setting in CPU_SETTINGS and wish.value is not None else wish.value
        groups[wish.rank, wish.name, kind, wish.setting, value, wish.origin].append(wish)
    return [_wish_row(kind, group) for (_, _, kind, *_), group in groups.items()]


def _wish_row(kind: str, group: list[Wish]) -> list[str]:
    first, rank = group[0], group[0].rank.name.lower()
    numbers = [int(n) for wish in group if (n := wish.slot.partition("-")[2]).isdigit()]
    values = [wish.value for wish in group]
    cpus = [cpu for value in values if (cpu := _single_cpu(value)) is not None]
    if first.value is None:
        value = "left alone"
    elif len(set(values)) > 1 and len(cpus) == len(values):
        value = f"one each of {short_list(cpus)}"
    else:
        value = " ".join(format_value(first.setting, v) for v in dict.fromkeys(values))
    label = {"id": "NAPI", "napi": "NAPI at position"}.get(kind, kind)
    where = f"{label} {short_list(numbers)}" if numbers else label
    origin = first.origin if first.origin and first.origin != rank else UNKNOWN
    return [rank, first.name, where, first.setting, value, origin]


def outranking_notes(wishes: Sequence[Wish]) -> list[str]:
    """How `diff` and `apply` point out what outranks the profiles."""
    notes = [
        f"{kind} on {name} ({where}): {setting} {value}"
        for kind, name, where, setting, value, _ in wish_rows(wishes)
    ]
    ranks = {wish.rank for wish in wishes}
    if Rank.OVERRIDE in ranks:
        notes.append("overrides outrank the profiles; 'napictl apply --clear-overrides' ends them")
    if Rank.HOLD in ranks:
        notes.append(
            "holds keep undone or staged values from the daemon; 'napictl apply' lifts them"
        )
    return notes
