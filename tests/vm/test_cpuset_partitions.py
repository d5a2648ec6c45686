"""Isolated cpuset partitions. Linux 6.1 has no cpuset.cpus.isolated, so there napictl searches."""

from pathlib import Path

import pytest

from tests.support.running import napictl
from tests.vm.irqs import affinity, undo_all, vectors

GUEST = {"kernels": ["6.1", "mainline"]}

ROOT = Path("/sys/fs/cgroup")


@pytest.fixture
def partition():
    group = ROOT / "dedicated"
    (ROOT / "cgroup.subtree_control").write_text("+cpuset")
    group.mkdir()
    (group / "cpuset.cpus").write_text("2-3")
    yield group / "cpuset.cpus.partition"
    undo_all()
    (group / "cpuset.cpus.partition").write_text("member")
    group.rmdir()
    (ROOT / "cgroup.subtree_control").write_text("-cpuset")


def test_only_an_isolated_partition_counts(partition, virtio_net, tmp_path):
    def pinned(word):
        napictl("pin", virtio_net.name, "--cpus", word)
        return [affinity(n) for name, n in sorted(vectors(virtio_net).items()) if "input" in name]

    partition.write_text("root")
    refused = napictl("pin", virtio_net.name, "--cpus", "isolated", expect=1)
    assert "no online CPU is isolated" in refused.err

    partition.write_text("isolated")
    assert pinned("isolated") == ["2", "3", "2", "3"]
    assert pinned("local") == ["0", "1", "0", "1"]

    (tmp_path / "host.json").write_text(napictl("snapshot").out)
    rehearsal = ("pin", virtio_net.name, "--cpus", "isolated", "--dry-run", "--json")
    recorded = napictl(*rehearsal, "--from", tmp_path / "host.json").json["changes"]
    assert recorded == napictl(*rehearsal).json["changes"]
    assert {change["new"] for change in recorded} == {"2", "3"}
