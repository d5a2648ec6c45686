"""bnxt offers combined channels while it uses separate RX and TX ones."""

import pytest

from tests.support.running import napictl


@pytest.fixture
def counts(host, monkeypatch):
    counts = {"combined-max": 16, "rx-max": 8, "tx-max": 6}
    counts |= {"combined-count": 0, "rx-count": 4, "tx-count": 2}
    monkeypatch.setattr(host, "_channels", lambda nic: [counts])
    monkeypatch.setattr(host, "netlink_set", lambda kind, entry: counts.update(entry))
    return counts


@pytest.mark.parametrize(("tx", "shown"), [(2, "4/2"), (4, 4)])
def test_they_are_shown(counts, tx, shown):
    counts["tx-count"] = tx
    assert napictl("show", "eth0", "--json").json["devices"][0]["channels"] == shown


def test_they_stay_separate_and_come_back(counts):
    def now():
        return counts["rx-count"], counts["tx-count"], counts["combined-count"]

    assert "at most 6" in napictl("set", "eth0", "--channels", "7", expect=1).err
    napictl("set", "eth0", "--channels", "3")
    assert now() == (3, 3, 0)
    napictl("undo")
    assert now() == (4, 2, 0)
