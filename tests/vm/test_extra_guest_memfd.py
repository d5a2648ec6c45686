"""kernel/extras/guest-memfd, with nested guests that have private memory."""

import subprocess

import pytest

from tests.vm.extras import run

GUEST = {"kernels": ["extras", "kasan"], "nested": True, "cpus": 2, "timeout": 900}


@pytest.fixture(scope="module", autouse=True)
def kernel_file_systems():
    for kind, folder in (("debugfs", "/sys/kernel/debug"), ("tracefs", "/sys/kernel/tracing")):
        subprocess.run(f"mountpoint -q {folder} || mount -t {kind} none {folder}", shell=True)


@pytest.mark.kernels("extras")
@pytest.mark.parametrize(
    "command",
    [
        "private_mem_direct_map_test",
        "guest_memfd_test",
        "private_mem_kvm_exits_test",
        "private_mem_conversions_test",
        "private_mem_conversions_test -d",
    ],
)
def test_the_selftest_passes(command):
    assert run(*command.split()).returncode == 0


@pytest.mark.kernels("kasan")
def test_the_selftest_fails_without_the_series():
    done = run("private_mem_direct_map_test")
    assert done.returncode == 254 and "no KVM_CAP_GMEM_NO_DIRECT_MAP" in done.stdout
