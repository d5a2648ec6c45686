"""Notices a boot that emulation has stalled, whether or not the kernel can still say so."""

from tests.lab.verdict import BOOT_STALL

BOOTED = "lab: init runs"  # printed by the initramfs, before it mounts a disk
REBOOT = "reboot: Restarting system"
BOOT_SECONDS = 45


class BootWatch:
    def __init__(self, now: float) -> None:
        self._patience = BOOT_SECONDS
        self._began: float | None = now
        self._partial = ""

    def needs_reset(self, console: str, now: float) -> bool:
        """Take what is new on the console. After a yes, the next boot is watched."""
        *lines, self._partial = (self._partial + console).split("\n")
        for line in lines:
            if BOOTED in line:
                self._began = None
            elif REBOOT in line:
                self._began = now
        silent = self._began is not None and now - self._began > self._patience
        if silent:
            self._patience *= 2  # so that a boot that is only slow gets through
        elif not any(map(BOOT_STALL.search, lines)):
            return False
        self._began = now
        return True
