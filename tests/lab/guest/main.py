"""Does the work that the host left in the exchange directory, once at every boot."""

import json
import os
import subprocess
import sys

from tests.lab import events
from tests.lab.events import EXCHANGE
from tests.lab.guest.nics import NICS

REBOOT = EXCHANGE / "reboot"


def run_pytest(arguments: list[str]) -> int:
    # Under emulation, finding and rewriting plugins takes seconds.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    import pytest

    from tests.lab.guest.plugin import LabPlugin

    options = ["-v", "--tb=short", "--color=no", "--no-header", "-p", "no:cacheprovider"]
    options += ["--continue-on-collection-errors"]
    status = pytest.main([*options, *arguments], plugins=[LabPlugin()])
    # A selection may match nothing in this guest. The host checks that it matched somewhere.
    return 0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else int(status)


def main() -> None:
    first_boot = not events.read(EXCHANGE, "boot")
    if not first_boot and not REBOOT.exists():
        sys.exit("the guest rebooted unasked")
    REBOOT.unlink(missing_ok=True)
    events.record("boot")
    # Under systemd the links are networkd's, so that a test sees what a real boot left.
    if not os.path.isdir("/run/systemd/system"):
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        for nic in NICS.values():
            nic.configure()
    work = json.loads((EXCHANGE / "work.json").read_text())
    status = run_pytest(work["pytest"]) if "pytest" in work else subprocess.call(work["command"])
    if not REBOOT.exists():
        events.record("exit", status=status)


if __name__ == "__main__":
    main()
