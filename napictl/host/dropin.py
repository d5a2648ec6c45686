"""The opt-in drop-in that lets the daemon reach into other programs."""

import os
from contextlib import suppress
from pathlib import Path

from napictl.core.commands import Command, systemctl

REACH_APPS = "/etc/systemd/system/napictl.service.d/reach-apps.conf"
NEEDS_DROP_IN = "the daemon can keep steer and cpus only with its drop-in reach-apps.conf"
_STEERS = "CAP_SYS_ADMIN"  # a copy without it is out of date


def shipped() -> str:
    """Return the path of the copy that was installed with napictl."""
    folders = ["/usr/share/napictl", "/usr/local/share/napictl"]
    installed = next(filter(os.path.isdir, folders), folders[0])
    return f"{os.environ.get('NAPICTL_DATA', installed)}/reach-apps.conf"


def is_installed() -> bool:
    """True if the daemon's unit has the drop-in, and it grants all that this napictl needs."""
    with suppress(OSError):
        return _STEERS in Path(REACH_APPS).read_text("utf-8", "replace")
    return False


def drop_in_fix() -> list[Command]:
    """List the commands that install it, or bring it up to date; none if it is."""
    if is_installed():
        return []
    return [
        Command(("install", "-D", "-m", "644", shipped(), REACH_APPS)),
        systemctl("daemon-reload"),
        systemctl("try-restart", "napictl"),
    ]
