"""The kernels that a guest can boot.

Each is a directory with `vmlinuz` and, if it has modules, `lib/modules`.
"""

from collections.abc import Callable
from pathlib import Path

from tests.lab.built_kernel import build
from tests.lab.cache import CACHE
from tests.lab.debian_kernel import fetch
from tests.lab.shell import LabError
from tests.lab.source import EXTRAS, MAINLINE_SUITE, SERIES, Source

_UPSTREAM = Source("upstream", mainline=True)
_BOUNDED = Source("upstream-bounded", ("mainline",), mainline=True)
PACKAGED = CACHE / "packaged"


def _packaged() -> Path:
    if not (PACKAGED / "vmlinuz").exists():
        raise LabError("there is no packaged kernel yet: run `make test-kernel-deb`")
    return PACKAGED


KERNELS: dict[str, Callable[[], Path]] = {
    "6.1": lambda: fetch("6.1", "linux-image-amd64"),
    "6.12": lambda: fetch("6.12", "linux-image-6.12-amd64"),
    "series": lambda: build("series", SERIES, "series.config"),
    "mainline": lambda: fetch("mainline", "linux-image-amd64", suite=MAINLINE_SUITE),
    "kasan": lambda: build("kasan", SERIES, "series.config", "kasan.config"),
    "extras": lambda: build("extras", EXTRAS, "series.config", "kasan.config"),
    "extras-fast": lambda: build("extras-fast", EXTRAS, "series.config"),
    "stock": lambda: build("stock", Source("stock"), "series.config"),
    "upstream": lambda: build("upstream", _UPSTREAM, "series.config", "upstream.config"),
    "bounded": lambda: build("bounded", _BOUNDED, "series.config", "upstream.config"),
    "packaged": _packaged,
}
# The others take too long to build, unless they are asked for.
USUAL = ["6.1", "6.12", "series", "mainline"]
