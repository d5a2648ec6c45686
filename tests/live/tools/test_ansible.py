"""The role, run by ansible-core over SSH. A play is slow, so each serves several hosts."""

import shutil
from importlib.util import find_spec

import pytest

from tests.support.fleet import Fleet
from tests.support.namespaces import flap
from tests.support.rawnetlink import BASE, SUSPEND20
from tests.support.running import eventually

INSTALLED = "/etc/napictl.d/50-fleet.toml"


def profile(*lines):
    return "\n".join(["[[device]]", 'match = { name = "eth0" }', *lines, ""])


GOOD = profile('preset = "suspend20"')


@pytest.fixture
def fleet(namespaces, tmp_path):
    if not (find_spec("ansible") and shutil.which("dropbear") and shutil.which("ssh")):
        pytest.skip("these tests need ansible-core, dropbear-bin and openssh-client")
    with Fleet(tmp_path) as hosts:
        yield hosts


def stored(host):
    return [(wish["kind"], wish["setting"]) for wish in host.napictl("status")["overrides"]]


def staging_folders(host):
    return list(host.path("/run").glob("napictl-staged*"))


def test_a_rollout_respects_what_a_host_has_and_a_second_run_changes_nothing(fleet):
    busy = fleet.add("busy", profile('preset = "suspend{{ 5 * 4 }}"'))
    busy.write(INSTALLED, profile('preset = "defer50"'))
    busy.write("/run/napictl.d/60-local.toml", profile("defer-hard-irqs = 7"))
    busy.start_daemon()
    eventually(lambda: busy.timings() == {(7, 50_000, 0)})
    busy.napictl("set", "eth0", "--irq-suspend-timeout", "30ms")
    spare = fleet.add("spare", GOOD.replace("eth0", "eth9"))

    log, results = fleet.play()
    assert results == {"busy": "changed", "spare": "changed"}
    assert "override on eth0" in log and "matches no device" in log
    assert busy.path(INSTALLED).read_text() == GOOD
    assert spare.path(INSTALLED).exists() and spare.timings() == {BASE}
    assert busy.timings() == {(7, 20_000, 30_000_000)}
    assert stored(busy) == [("override", "irq-suspend-timeout")]
    before = busy.napictl("status")
    assert before["pending_revert"] is None
    # The trial was the end state: it wrote one value on each NAPI, and the last apply none.
    assert [t["change_count"] for t in before["transactions"]] == [2, 2]

    assert fleet.play("--limit=busy")[1] == {"busy": "ok"}
    assert busy.napictl("status")["transactions"] == before["transactions"]
    assert staging_folders(busy) == []
    with busy.network():  # veth forgets its values, and the daemon must bring the new ones
        flap("eth0")
    eventually(lambda: busy.timings() == {(7, 20_000, 30_000_000)})
    busy.napictl("undo")
    assert busy.timings() == {(7, 50_000, 30_000_000)}


def test_check_mode_reports_and_changes_nothing(fleet):
    new, drifted, held = (fleet.add(name, GOOD) for name in ("new", "drifted", "held"))
    drifted.write(INSTALLED, GOOD)
    held.write(INSTALLED, GOOD)
    held.napictl("apply", "--staged", INSTALLED)  # as if a run had been cut short

    log, results = fleet.play("--check", "--diff")
    assert results == {"new": "changed", "drifted": "changed", "held": "changed"}
    assert '+preset = "suspend20"' in log
    assert new.timings() == drifted.timings() == {BASE}
    assert not new.path("/etc/napictl.d").exists()
    assert not list(new.path("/run").glob("napictl*"))
    assert len(stored(held)) == 3


def test_a_bad_profile_is_never_installed_and_harms_no_other_host(fleet):
    # This really cuts the host off: it looks at its RX queues once an hour.
    deaf = profile("defer-hard-irqs = 100", 'gro-flush-timeout = "3600s"')
    cut_off = fleet.add("cut-off", deaf, napictl_answer_timeout=3, napictl_revert_after=30)
    invalid = fleet.add("invalid", profile('prest = "base"'))
    pending = fleet.add("pending", GOOD)
    pending.napictl("set", "eth0", "--preset", "suspend20", "--revert-after", "900")
    healthy = fleet.add("healthy", GOOD)

    log, results = fleet.play()
    assert results == {
        "cut-off": "failed",
        "invalid": "failed",
        "pending": "failed",
        "healthy": "changed",
    }
    assert "did not answer within 3s" in log
    assert "unknown key" in log and "is unconfirmed" in log
    eventually(lambda: cut_off.timings() == {BASE})
    eventually(lambda: not cut_off.napictl("status")["transactions"])
    assert not any(host.path(INSTALLED).exists() for host in (cut_off, invalid, pending))
    assert pending.napictl("status")["pending_revert"]
    assert staging_folders(invalid) == []
    assert (healthy.timings(), healthy.path(INSTALLED).read_text()) == ({SUSPEND20}, GOOD)
