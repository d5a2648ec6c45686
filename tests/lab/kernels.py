"""The kernels that a guest can boot.

Each is a directory with `vmlinuz` and, if it has modules, `lib/modules`.
"""

from collections.abc import Callable
from pathlib import Path

from tests.lab.built_kernel import build
from tests.lab.debian_kernel import fetch

KERNELS: dict[str, Callable[[], Path]] = {
    "6.1": lambda: fetch("6.1", "linux-image-amd64"),
    "6.12": lambda: fetch("6.12", "linux-image-6.12-amd64"),
    "series": lambda: build("series", "series.config"),
    "mainline": lambda: fetch("mainline", "linux-image-amd64", suite="trixie-backports"),
    "kasan": lambda: build("kasan", "series.config", "kasan.config"),
}
# kasan is too slow to build and run unless it is asked for.
USUAL = ["6.1", "6.12", "series", "mainline"]
