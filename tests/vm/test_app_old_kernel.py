"""A kernel whose epoll instances have no parameters."""

from tests.support.findings import faults, findings
from tests.support.programs import Puppet
from tests.support.running import napictl

GUEST = {"kernels": ["6.1"]}


def test_app_names_the_kernel_and_doctor_finds_no_fault():
    puppet = Puppet()
    try:
        puppet("epoll()")
        assert "Linux 6.9" in napictl("app", "show", "--pid", puppet.pid, expect=1).err
        assert "Linux 6.9" in findings("--pid", puppet.pid)["not-checked"]["fix"]
        assert "kernel-without-suspension" in findings()
        assert not faults()
    finally:
        puppet.close()
