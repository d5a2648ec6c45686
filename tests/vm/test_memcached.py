"""Stock memcached on the series, with both halves of suspension and with each alone."""

import subprocess

from tests.support.findings import faults
from tests.support.namespaces import sh
from tests.support.programs import busy_polled_share
from tests.support.running import eventually, napictl

# With more emulated CPUs than the host has cores, the load can't keep the server saturated.
GUEST = {"kernels": ["series"], "cpus": 1, "exclusive": True}

PACKETS = 5000


def test_95_percent_of_packets_are_busy_polled(virtio_net, outside):
    nic = virtio_net.name
    # Several polls' worth of connections, so that a backlog outlasts a pause of the load.
    load = ("memcaslap", "-s", f"{virtio_net.address}:11211", "-T", "1", "-c", "384", "-t", "200s")
    server = subprocess.Popen(["memcached", "-u", "nobody", "-t", "1"])
    program, shares = ("--pid", server.pid), []
    try:
        eventually(lambda: sh("ss -Hltn sport = 11211"))
        with outside.start(*load, timeout=210):
            # Emulation is slow, so both timeouts are longer than usual.
            napictl("set", nic, "--preset", "suspend200", "--irq-suspend-timeout", "400ms")
            assert busy_polled_share(PACKETS) == 0
            assert list(faults(nic, *program)) == ["suspend-without-app"]

            napictl("app", "set", *program, "--preset", "suspend200")
            eventually(lambda: shares.append(busy_polled_share(PACKETS)) or len(shares) >= 3)
            eventually(lambda: shares[-1] >= 0.95 or shares.append(busy_polled_share(PACKETS)))

            napictl("set", nic, "--irq-suspend-timeout", "0")
            assert busy_polled_share(PACKETS) < 0.5
            assert list(faults(nic, *program)) == ["app-without-suspend"]
    finally:
        print(f"busy-polled shares: {shares}")
        server.kill()
        server.wait()
        napictl("reset")
