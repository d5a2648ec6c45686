"""isolcpus= and vfio-pci, judged by where the kernel counts the interrupts."""

import pytest

from tests.lab.guest.nics import NICS
from tests.support.daemons import running_daemon
from tests.support.running import eventually, napictl
from tests.vm.irqs import affinity, counts, undo_all, vectors
from tests.vm.vfio import VECTORS, bound_to_vfio, running_guest

GUEST = {"kernels": ["mainline"], "numa": True, "iommu": True, "append": "isolcpus=3"}

PASSED = NICS["e1000e"]


@pytest.fixture(autouse=True)
def nothing_left():
    yield
    undo_all()


def cpus_interrupted(irqs, provoke):
    provoke()  # an IRQ may move only at its next interrupt
    before = {irq: counts(irq) for irq in irqs}
    provoke()
    return {cpu for irq in irqs for cpu, n in enumerate(counts(irq)) if n > before[irq][cpu]}


def doctor_ids(name):
    return {f["id"] for f in napictl("doctor", name, "--json", expect=None).json["findings"]}


def test_isolated_uses_the_isolated_cpu_and_local_keeps_off_it(virtio_net, outside):
    def spray():
        outside.run("python3", "tests/vm/spray.py", virtio_net.address)

    irqs = [irq for name, irq in vectors(virtio_net).items() if "put." in name]
    # virtio_net spreads its queues over every CPU by itself.
    assert 3 in cpus_interrupted(irqs, spray)
    assert "irq-on-isolated-cpu" in doctor_ids(virtio_net.name)
    # The NIC's node has CPUs 2 and 3.
    for word, cpu in (("isolated", 3), ("local", 2)):
        napictl("pin", virtio_net.name, "--cpus", word, "--other-cpus", "0")
        assert cpus_interrupted(irqs, spray) == {cpu}
        assert "irq-on-isolated-cpu" not in doctor_ids(virtio_net.name)


@pytest.fixture(scope="module")
def address():
    with bound_to_vfio(PASSED):
        yield PASSED.pci


def guest_irqs():
    return [vectors(PASSED)[f"vfio-msix[{n}]({PASSED.pci})"] for n in range(VECTORS)]


def affinities():
    return [affinity(irq) for irq in guest_irqs()]


def test_a_device_that_no_guest_uses_has_nothing_to_pin(address):
    assert "no guest is using it" in napictl("show", address).out
    assert "start the guest" in napictl("pin", address, "--cpus", "isolated", expect=1).err


def test_a_guests_vectors_are_shown_and_pinned(address, tmp_path):
    with running_guest(address) as fire:
        before = affinities()
        napictl("pin", address.removeprefix("0000:"), "--cpus", "3,1,2")
        arrivals = [
            cpus_interrupted([irq], lambda vector=vector: fire(vector))
            for vector, irq in enumerate(guest_irqs())
        ]
        assert arrivals == [{3}, {1}, {2}]

        shown = napictl("show", address, "--json")
        [device] = shown.json["devices"]
        assert (device["driver"], device["numa_node"]) == ("vfio-pci", PASSED.node)
        rows = [(irq["irq"], irq["effective_cpus"]) for irq in device["other_irqs"]]
        assert rows == list(zip(guest_irqs(), "312", strict=True))
        (tmp_path / "host.json").write_text(napictl("snapshot").out)
        assert napictl("show", address, "--json", "--from", tmp_path / "host.json") == shown

        napictl("pin", address, "--queues", "1-2", "--cpus", "isolated", "--other-cpus", "0")
        assert affinities() == ["0", "3", "3"]
        napictl("reset", address)
        assert affinities() == before
        undo_all()


def test_a_pin_is_taken_back_after_its_guest_has_stopped(address):
    with running_guest(address):
        napictl("pin", address, "--cpus", "isolated")
    assert napictl("status", "--json").json["overrides"]
    napictl("undo")
    assert not napictl("status", "--json").json["overrides"]


def test_the_daemon_pins_the_vectors_of_each_guest_that_starts(address, tmp_path):
    profile = tmp_path / "guest.toml"
    profile.write_text(f'[[device]]\nmatch = {{ pci = "{address}" }}\ncpus = "isolated"\n')
    with running_daemon(profile, interval="500ms"):
        for _ in range(2):
            with running_guest(address) as fire:
                eventually(lambda: affinities() == ["3"] * VECTORS)
                assert cpus_interrupted(guest_irqs(), lambda fire=fire: fire(0)) == {3}
