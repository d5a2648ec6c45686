"""`top`'s recent values, and their little charts."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import ceil

LENGTH = 240

# Zero, then eight heights. What is unknown stays blank.
BLOCKS = "·▁▂▃▄▅▆▇█"
ASCII = "._,-~=+*#"

Trace = Sequence[float | None]


class History:
    def __init__(self) -> None:
        self._traces: dict[Hashable, Trace] = {}

    def add(self, values: Mapping[Hashable, float | None]) -> None:
        """Whatever has no value now is forgotten, so devices that come and go leave nothing."""
        self._traces = {key: [*self.last(key, LENGTH - 1), value] for key, value in values.items()}

    def last(self, key: Hashable, count: int) -> Trace:
        return self._traces.get(key, [])[-count:] if count > 0 else []


def peak(traces: Iterable[Trace]) -> float:
    return max((max(filter(None, trace), default=0) for trace in traces), default=0)


def chart(trace: Trace, top: float, glyphs: str) -> str:
    """One glyph for each value, oldest first. Anything above zero shows; none exceeds `top`."""
    highest, top = len(glyphs) - 1, top or 1
    return "".join([" " if v is None else glyphs[ceil(v / top * highest)] for v in trace])
