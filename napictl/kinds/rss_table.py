"""An RSS table, and the text that stands for it: "default", "0-2", or "table:0*32,1*96"."""

import re
from collections.abc import Collection, Iterable
from itertools import cycle, groupby, islice

from napictl.core.cpuset import IdList, format_list, parse_list
from napictl.core.errors import BadInput, quoted

RssTable = tuple[int, ...]

DEFAULT = "default"
_EXACT = "table:"
_RUN = r"[0-9]{1,5}(\*[1-9][0-9]{0,4})?"


def parse(text: str) -> str:
    """Return a user's list of queues, or exact table, as it is stored. Raises BadInput."""
    text = text.strip()
    if text.startswith(_EXACT):
        if not re.fullmatch(f"{_EXACT}{_RUN}(,{_RUN})*", text):
            raise BadInput(f"{quoted(text)} is no table", "write one such as table:0*32,1*96")
        return text
    try:
        return parse_list(text).text
    except BadInput as error:
        raise BadInput(error.message, f"{error.hint}; or write {DEFAULT}") from None


def spread(queues: Iterable[int], size: int) -> RssTable:
    """Return a table that holds the queues in turn, as the kernel fills one; empty without any."""
    return _repeated(sorted(set(queues)), size)


def _repeated(entries: Iterable[int], size: int) -> RssTable:
    return tuple(islice(cycle(entries), size))


def from_text(text: str, queues: int, size: int) -> RssTable:
    """Return the table of this size that a text means on a device with so many queues."""
    if text.startswith(_EXACT):
        runs = (run.partition("*") for run in text.removeprefix(_EXACT).split(","))
        return _repeated((int(q) for q, _, times in runs for _ in range(int(times or 1))), size)
    listed = range(queues) if text == DEFAULT else IdList(text).expand(queues - 1)
    return spread(listed, size)


def to_text(table: RssTable, queues: int) -> str:
    """Return the text for a table.

    The kernel doesn't tell whether a table was set, so one that equals the default is "default".
    """
    size = len(table)
    if table == spread(range(queues), size):
        return DEFAULT
    if table == spread(table, size):
        return format_list(table)
    period = next(n for n in range(1, size + 1) if table[n:] == table[: size - n])
    runs = ((queue, len(list(run))) for queue, run in groupby(table[:period]))
    return _EXACT + ",".join(f"{queue}*{times}".removesuffix("*1") for queue, times in runs)


def without(table: RssTable, queues: Collection[int]) -> RssTable:
    """Return the table without these queues; empty if no other is left.

    The others keep their weights.
    """
    kept = [queue for queue in table if queue not in queues]
    if not kept or table == spread(table, len(table)):
        return spread(kept, len(table))
    return tuple(kept[n * len(kept) // len(table)] for n in range(len(table)))
