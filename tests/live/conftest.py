import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import rawnetlink
from tests.support.namespaces import add_veth, private_namespaces


@pytest.fixture(scope="session")
def prerequisites():
    for tool in ("ip", "ethtool"):
        if not shutil.which(tool):
            pytest.skip(f"live tests need {tool}")
    try:
        with private_namespaces():
            add_veth(queues=1)
            rawnetlink.napi_set(rawnetlink.napis("v0")[0]["id"], irq_suspend_timeout=1)
    except OSError as error:
        pytest.skip(f"live tests need root, and Linux 6.13 or the series in kernel/: {error}")


@pytest.fixture(autouse=True)
def namespaces(prerequisites):
    """No live test can reach this machine's own NICs, journal or profiles."""
    with private_namespaces():
        yield
        _end_leftovers()


def _end_leftovers():
    """Revert timers outlive their command. Only the test can have started what is in here."""
    ours = os.readlink("/proc/self/ns/mnt")
    for pid in set(map(int, filter(str.isdigit, os.listdir("/proc")))) - {os.getpid()}:
        with suppress(OSError):
            if os.readlink(f"/proc/{pid}/ns/mnt") == ours:
                os.kill(pid, signal.SIGKILL)


@pytest.fixture
def v0(namespaces):
    """A veth with four NAPIs. Its peer v1 has none."""
    add_veth()
    return "v0"


@pytest.fixture
def write_profile(namespaces):
    """Puts a profile into the private /run/napictl.d, and returns its path."""

    def write(text, name="50-test.toml"):
        os.makedirs("/run/napictl.d", exist_ok=True)
        Path("/run/napictl.d", name).write_text(text)
        return f"/run/napictl.d/{name}"

    return write
