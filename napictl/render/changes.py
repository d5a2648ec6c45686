"""Changes and overrides as text, with like rows folded into one."""

from collections.abc import Iterable, Sequence

from napictl.core.changes import Change, Wanted, grouped
from napictl.core.commands import napictl
from napictl.core.keys import EVERY_SLOT
from napictl.core.settings import Value
from napictl.registry import kind_of, setting_of
from napictl.render.output import Line
from napictl.render.table import UNKNOWN, keeps_step, runs, series, short_list, table


def change_lines(changes: Iterable[Change]) -> list[Line]:
    """Return the table of these changes."""
    groups = grouped(changes, lambda c: (c.name, c.setting, _label(c)[0], c.origin))
    rows = [
        [name, _where(run), setting, _values(run, "old"), _values(run, "new"), origin or UNKNOWN]
        for (name, setting, _, origin), group in groups.items()
        for run in _folded(sorted(group, key=_number))
    ]
    return table(["TARGET", "WHERE", "SETTING", "OLD", "NEW", "FROM"], rows)


def _label(change: Change) -> tuple[str, int]:
    return kind_of(change.setting).label(change.address)


def _number(change: Change) -> int:
    return _label(change)[1]


def _is_cpus(item: Change | Wanted) -> bool:
    return setting_of(item.setting).syntax == "cpus"


def _single_cpu(value: Value | None) -> int | None:
    return int(value) if isinstance(value, str) and value.isdigit() else None


def _folded(group: list[Change]) -> list[list[Change]]:
    """Split one setting's changes into those that each make one row."""
    if not _is_cpus(group[0]) or len({change.new for change in group}) == 1:
        return list(grouped(group, lambda change: (change.old, change.new)).values())
    return runs(group, _alike)


def _alike(changes: list[Change]) -> bool:
    """True if neighbouring changes have equal values, or single CPUs at equal steps."""
    for values in ([change.old for change in changes], [change.new for change in changes]):
        cpus = [_single_cpu(value) for value in values]
        if len(set(values)) > 1 and (None in cpus or not keeps_step(cpus)):
            return False
    return keeps_step([_number(change) for change in changes])


def _where(run: list[Change]) -> str:
    kind, numbers = _label(run[0])[0], [_number(change) for change in run]
    if not kind:
        return "device"
    uniform = len({(change.old, change.new) for change in run}) == 1
    return f"{kind} {short_list(numbers) if uniform else series(numbers)}"


def _values(run: list[Change], side: str) -> str:
    values = [getattr(change, side) for change in run]
    if len(set(values)) == 1:
        return setting_of(run[0].setting).format(values[0])
    return series([_single_cpu(value) for value in values])


def override_rows(overrides: Sequence[Wanted]) -> list[list[str]]:
    """List rows of rank, target, place, setting, value and origin, with like slots folded."""
    return [_override_row(key[0], group) for key, group in grouped(overrides, _likeness).items()]


def _likeness(item: Wanted) -> tuple[str, Wanted]:
    """Return what overrides must have in common to share a row."""
    word = item.slot.kind
    if item.slot.number is None:
        word = "all" if item.slot == EVERY_SLOT else str(item.slot)
    # Pins differ from queue to queue; listing each would drown the rest.
    value = "" if _is_cpus(item) and item.value is not None else item.value
    return word, item._replace(slot=EVERY_SLOT, value=value)


def _override_row(kind: str, group: list[Wanted]) -> list[str]:
    first, rank = group[0], "hold" if group[0].hold else "override"
    numbers = [item.slot.number for item in group if item.slot.number is not None]
    values = [item.value for item in group]
    cpus = [cpu for value in values if (cpu := _single_cpu(value)) is not None]
    if first.value is None:
        value = "left alone"
    elif len(set(values)) > 1 and len(cpus) == len(values):
        value = f"one each of {short_list(cpus)}"
    else:
        value = " ".join(map(setting_of(first.setting).format, dict.fromkeys(values)))
    label = {"id": "NAPI", "napi": "NAPI at position"}.get(kind, kind)
    where = f"{label} {short_list(numbers)}" if numbers else label
    origin = first.origin if first.origin and first.origin != rank else UNKNOWN
    return [rank, first.name, where, first.setting, value, origin]


def outranking_notes(overrides: Sequence[Wanted]) -> list[str]:
    """List the notes in which `diff` and `apply` point out what outranks the profiles."""
    notes = [
        f"{kind} on {name} ({where}): {setting} {value}"
        for kind, name, where, setting, value, _ in override_rows(overrides)
    ]
    if not all(item.hold for item in overrides):
        notes.append(
            f"overrides outrank the profiles; '{napictl('apply', clear_overrides=True)}' ends them"
        )
    if any(item.hold for item in overrides):
        notes.append(
            f"holds are values that were reset, undone or staged; '{napictl('apply')}' ends them"
        )
    return notes
