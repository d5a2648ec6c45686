"""Stock servers that stall a queue on mainline, on the kernels that have our fixes."""

import pytest

from tests.support.daemons import running_daemon, state
from tests.support.running import eventually, napictl
from tests.vm import waits

GUEST = {"kernels": ["series", "bounded"], "exclusive": True}

FOR_EVER_MS = 600_000


def test_pings_are_answered_while_loopback_clients_keep_the_queue_suspended(virtio_net):
    with waits.loopback_clients(virtio_net, 2000):
        times = waits.pings(virtio_net, 40, 0.1)
    assert None not in times
    assert max(times) > 1, "the queue was not suspended"


def test_a_server_that_never_blocks_needs_no_timer(virtio_net):
    with waits.zero_timeout(virtio_net, FOR_EVER_MS):
        assert len(waits.requests(virtio_net, 3)) > 10


@pytest.mark.parametrize("timeout_ms", [60, 400])
def test_doctor_still_blames_loopback_clients(virtio_net, timeout_ms):
    with waits.loopback_clients(virtio_net, timeout_ms) as server:
        told = eventually(lambda: harms_of(server), patience_s=120)
    assert told == {"epoll-local-clients"}


def test_neither_doctor_nor_the_guard_objects_to_a_server_that_never_blocks(virtio_net):
    with waits.zero_timeout(virtio_net, 400) as server, waits.asking(virtio_net), running_daemon():
        for _ in range(3):
            assert harms_of(server) == set()
        assert (state().cannot_guard, state().trip_count) == (None, 0)
        assert set(server.preferring().values()) == {True}


def harms_of(server):
    found = napictl("doctor", *server.named, "--json", expect=None).json["findings"]
    assert any(finding["id"].startswith("suspension-") for finding in found)
    return {finding["id"] for finding in found if finding["id"].startswith("epoll-")}
