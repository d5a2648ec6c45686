"""`enable` on virtio-net, with its real interrupts and its RSS."""

import shutil
from pathlib import Path

import pytest

from tests.support import steered
from tests.support.rawnetlink import timings
from tests.support.running import eventually, napictl
from tests.vm import flows
from tests.vm.irqs import placement
from tests.vm.seats import PRESET, clients, one_each, seats

GUEST = {"kernels": ["series", "mainline"]}


@pytest.fixture(autouse=True)
def fresh_journal():
    shutil.rmtree("/run/napictl", ignore_errors=True)
    yield
    while not napictl("undo", expect=None).code:  # what a failed test left
        pass


def everything(server, nic):
    table = flows.table(nic.name)
    return placement(nic), table, timings(nic.name), server.masks(), server.preferring()


@pytest.mark.parametrize(
    ("start", "workers"), [(steered.nginx, 4), (steered.haproxy, 4), (steered.nginx, 2)]
)
def test_each_worker_has_one_queue_and_its_cpu_until_undo(virtio_net, outside, start, workers):
    with start(workers) as server:
        before = everything(server, virtio_net)
        rows = napictl("enable", virtio_net.name, *server.named, *PRESET, "--json").json["workers"]
        with clients(server, virtio_net, outside):
            assert seats(server, virtio_net) == one_each(workers)
        told = [([row["queue"]], [row["irq_cpus"]], [row["worker_cpus"]]) for row in rows]
        assert told == one_each(workers)
        maps = (Path(f"/sys/class/net/{virtio_net.name}/queues/tx-{n}/xps_cpus") for n in range(4))
        assert [int(path.read_text(), 16) for path in maps][:workers] == [1, 2, 4, 8][:workers]
        napictl("undo")
        assert everything(server, virtio_net) == before
        with clients(server, virtio_net, outside):
            assert min(map(len, server.feeds().values())) > 1


def test_memcacheds_threads_go_to_the_cpus_of_the_queues_that_it_gave_them(virtio_net, outside):
    with steered.memcached() as server, clients(server, virtio_net, outside, pause=0.05):
        before = everything(server, virtio_net)

        def is_seated():
            """A sample of 0.2 s can miss a thread under emulation; enable then says so."""
            done = napictl("enable", *server.named, *PRESET, "--json").json
            return all(row["thread"] for row in done["workers"]) and done

        done = eventually(is_seated, patience_s=200)
        assert seats(server, virtio_net) == one_each(4)
        assert done["after"]["interrupts_per_second"] is not None
        while not napictl("undo", expect=None).code:
            pass
        assert everything(server, virtio_net) == before
