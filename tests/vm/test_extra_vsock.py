"""kernel/extras/vsock-zerocopy: over loopback, and between this guest and one nested in it."""

import subprocess
from contextlib import contextmanager

import pytest

from tests.lab.verdict import WARNING
from tests.vm.extras import run, tool

GUEST = {"kernels": ["extras", "kasan"], "nested": True, "cpus": 2, "timeout": 900}

SELFTEST, PASSED, CID = "vsock_rx_map_test", "# all passed", "3"


@contextmanager
def talking(*command, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, errors="replace", **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, last):
    text = ""
    for line in process.stdout:
        print(line, end="")
        text += line
        if last in line:
            return text
    pytest.fail(f"it ended before {last!r}")


def nested_guest():
    qemu = tool("qemu")
    return talking(
        *(qemu / "qemu-system-x86_64", "-L", qemu, "-nodefaults", "-display", "none"),
        *("-accel", "kvm", "-cpu", "host", "-m", "512", "-no-reboot", "-serial", "stdio"),
        *("-kernel", "/opt/lab/kernel/vmlinuz", "-initrd", tool("nested.cpio")),
        *("-append", "console=ttyS0 loglevel=5 mitigations=off no_timer_check panic=-1"),
        *("-device", f"vhost-vsock-pci,guest-cid={CID}"),
        env={"LD_LIBRARY_PATH": qemu},
    )


@pytest.mark.kernels("extras")
def test_the_selftest_passes_over_loopback():
    assert PASSED in run(SELFTEST).stdout


@pytest.mark.kernels("extras")
def test_the_selftest_passes_over_virtio_and_vhost():
    with talking(tool(SELFTEST), "source") as source:
        read_until(source, "# listening")
        with nested_guest() as guest:
            console = read_until(guest, "# listening")
            assert PASSED in console
            source.kill()
            assert PASSED in run(SELFTEST, "test", CID).stdout
            with talking(tool(SELFTEST), "orphan", CID) as orphan:
                read_until(orphan, "# kill the guest")
                guest.kill()
                read_until(orphan, PASSED)
            assert not WARNING.search(console + guest.stdout.read())


@pytest.mark.kernels("kasan")
def test_the_selftest_fails_without_the_series():
    done = run(SELFTEST)
    assert done.returncode == 1 and "SO_VM_SOCKETS_ZEROCOPY" in done.stdout
