"""Runs in a lab guest: pings beside loopback clients, and requests to a zero-timeout server."""

import json
import sys

from tests.lab.events import EXCHANGE
from tests.lab.guest.nics import NICS
from tests.vm import waits

NIC = NICS["virtio_net"]


def main(timeout_ms: int) -> None:
    NIC.wait_ready()
    with waits.loopback_clients(NIC, timeout_ms):
        pings = waits.pings(NIC, 500, 0.02)
    with waits.zero_timeout(NIC, timeout_ms):
        requests = waits.requests(NIC, 5)
    (EXCHANGE / "waits.json").write_text(json.dumps({"pings": pings, "requests": requests}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
