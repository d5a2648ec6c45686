"""The part of the lab that runs inside a guest."""

from pathlib import Path


def running_kernel() -> str | None:
    """Return the lab's name for this guest's kernel, or None outside the lab."""
    words = Path("/proc/cmdline").read_text().split()
    return next((word.partition("=")[2] for word in words if word.startswith("lab.kernel=")), None)
