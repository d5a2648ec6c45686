"""Build products, kept outside the checkout and keyed by their inputs."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.lab.shell import say

CACHE = Path(os.environ.get("NAPICTL_LAB_CACHE") or "/var/cache/napictl-lab").resolve()
VERSIONS_KEPT = 4


@contextmanager
def lock() -> Iterator[None]:
    """Allow one build or guest at a time: they would starve each other of CPU."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("waiting for another build or guest")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def digest(*inputs: str | Path) -> str:
    """Hash strings, and files by content, so that the checkout's place doesn't matter."""
    total = hashlib.sha256()
    for item in inputs:
        data = item.read_bytes() if isinstance(item, Path) else item.encode()
        total.update(hashlib.sha256(data).digest())
    return total.hexdigest()[:16]


def cached(name: str, key: str, build: Callable[[Path], None]) -> Path:
    """Return the directory that `build` fills, which appears whole or not at all."""
    product = CACHE / "products" / name / key
    if not product.exists():
        with lock():
            if not product.exists():
                say(f"building {name}")
                started = time.monotonic()
                partial = empty_directory(CACHE / "partial")
                build(partial)
                prune(product.parent, VERSIONS_KEPT - 1)
                partial.rename(product)
                say(f"built {name} in {time.monotonic() - started:.0f} s")
    product.touch()
    return product


def empty_directory(path: Path) -> Path:
    if path.exists():
        shutil.rmtree(path)
    path.mkdir(parents=True)
    return path


def prune(directory: Path, keep: int) -> None:
    """Remove all but the most recently used entries."""
    directory.mkdir(parents=True, exist_ok=True)
    for entry in sorted(directory.iterdir(), key=os.path.getmtime, reverse=True)[keep:]:
        shutil.rmtree(entry)
