import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from napictl.host.recorded import MAX_BYTES
from tests.support.properties import seeded
from tests.support.running import HOSTS, napictl


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "not JSON"),
        ('{"version": 1', "not JSON"),
        ("[]", "version"),
        ('{"version": true}', "version"),
        ('{"version": 2}', "version 2"),
        ('{"version": 1, "devices": []}', "show --json"),
        ('{"version": 1, "files": []}', "not an object"),
        ('{"version": 1, "files": {"/a": 1}}', "string"),
        ('{"version": 1, "files": {"a": ""}}', "absolute"),
        ('{"version": 1, "netlink": {"napi": [{"ifindex": 2}]}}', '"id" of napi entry 1'),
        ('{"version": 1, "netlink": {"napi": [{"id": true, "ifindex": 2}]}}', "whole number"),
        ('{"version": 1, "x": ' + "[" * 20 + "]" * 20 + "}", "deeper"),
        pytest.param("[" * 100_000, "deeper", id="very deep"),
        pytest.param('{"version": ' + "9" * 10_000 + "}", "not JSON", id="huge number"),
    ],
)
def test_malformed_snapshots(tmp_path, text, reason):
    (path := tmp_path / "bad.json").write_text(text)
    error, _hint = napictl("show", "--from", path, expect=2).err.splitlines()
    assert reason in error and str(path) in error


def test_unreadable_and_endless_snapshots(tmp_path):
    assert f"{MAX_BYTES >> 20} MiB" in napictl("show", "--from", "/dev/zero", expect=2).err
    for path in (tmp_path, tmp_path / "absent"):
        assert "cannot read" in napictl("show", "--from", path, expect=2).err


def test_what_is_missing_is_unknown(tmp_path):
    (path := tmp_path / "bare.json").write_text('{"version": 1, "later": {"keys": 1}}')
    assert napictl("--json", "--from", path).json["devices"] == []


def test_a_snapshot_cannot_be_written():
    path = HOSTS / "mlx5-two-nodes.json"
    assert "--dry-run" in napictl("set", "eth0", "--preset", "base", "--from", path, expect=2).err


@seeded
@given(st.data())
def test_damage_anywhere_never_ends_in_a_traceback(tmp_path, data):
    document = json.loads((HOSTS / "iavf-irq-link-only.json").read_text())
    entries = [entry for kind in document["netlink"].values() for entry in kind]
    junk = st.sampled_from(
        [None, "", "\n", ".", "..", "/", "-1", "0-4000000000", "²", "\x1b[2J", 0, 2**63]
    )
    for _ in range(8):
        place = data.draw(
            st.sampled_from([document["files"]] * 20 + [document["symlinks"], *entries])
        )
        key = data.draw(st.sampled_from(sorted(place)))
        value = data.draw(junk)
        place[key] = str(value) if key.startswith("/") and value is not None else value
    (path := tmp_path / "damaged.json").write_text(json.dumps(document))
    for command in (
        ["show", "--wide"],
        ["export"],
        ["set", "eth0", "--queues", "1", "--preset", "suspend20", "-n"],
        ["pin", "eth0", "--cpus", "local", "--other-cpus", "0", "-n"],
    ):
        result = napictl(*command, "--from", path, expect=None)
        assert result.code in (0, 1, 2)
        assert "\x1b" not in result.out + result.err
