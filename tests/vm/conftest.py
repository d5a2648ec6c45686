"""Fixtures for the tests that run in a guest: see docs/dev/lab.md."""

import pytest

from tests.lab.guest import outside as outside_module
from tests.lab.guest import running_kernel
from tests.lab.guest.nics import NICS

if not running_kernel():
    collect_ignore_glob = ["*"]

    # A file named on the command line is collected despite the line above.
    def pytest_pycollect_makemodule(module_path):
        raise pytest.UsageError(f"run {module_path.name} with `python3 -m tests.lab test`")


def _ready(driver):
    nic = NICS[driver]
    nic.configure()
    nic.wait_ready()
    return nic


@pytest.fixture(scope="session")
def kernel():
    """The lab's name for the running kernel."""
    return running_kernel()


@pytest.fixture(scope="session")
def outside():
    """`run` and `start`, for commands at the other end of the links."""
    return outside_module


@pytest.fixture(params=list(NICS))
def nic(request):
    """Each NIC in turn, up and answering."""
    return _ready(request.param)


@pytest.fixture
def virtio_net():
    return _ready("virtio_net")


@pytest.fixture
def e1000e():
    return _ready("e1000e")


@pytest.fixture
def vmxnet3():
    return _ready("vmxnet3")
