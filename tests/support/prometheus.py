"""Reading what `napictl metrics` prints."""

import re

_SERIES = re.compile(r"napictl_(\w+)(?:\{(.*)\})? (\S+)")
_LABEL = r'(\w+)="((?:[^"\\]|\\["\\n])*)"'


class Scrape:
    """Fails on a malformed line, and on a repeated series, which promtool lets pass."""

    def __init__(self, text):
        self.series = {}
        for line in text.splitlines():
            if not line.startswith("#"):
                name, labels, value = _SERIES.fullmatch(line).groups("")
                assert re.fullmatch(f"(?:{_LABEL},?)*", labels), line
                pairs = {(k, re.sub(r"\\(.)", r"\1", v)) for k, v in re.findall(_LABEL, labels)}
                key = name, frozenset(pairs)
                assert key not in self.series, line
                self.series[key] = float(value)

    def values(self, name, **labels):
        """Of the series that have at least these labels."""
        wanted = {(key, str(value)) for key, value in labels.items()}
        return [v for (n, pairs), v in self.series.items() if n == name and wanted <= pairs]

    def value(self, name, **labels):
        [value] = self.values(name, **labels)
        return value
