"""What a release stored must open whole in every later one. Never regenerate these files."""

import json
from pathlib import Path

import pytest

from napictl.changes import Rank
from napictl.errors import Failure
from napictl.journal.store import Journal
from napictl.plan.restore import own_changes
from napictl.profile.load import load_profile

V1 = Path(__file__).parents[1] / "stored" / "v1"


def test_a_version_1_journal():
    journal = Journal(V1 / "journal")
    assert journal.transaction_ids() == [1, 2]
    newest = journal.transaction(2)
    assert [(c.setting, c.slot, c.old, c.new) for c in own_changes(newest.records)] == [
        ("defer-hard-irqs", "napi-0", 7, 9),
        ("defer-hard-irqs", "napi-1", 7, 9),
    ]
    assert [wish.value for wish in newest.earlier] == [7]
    stored = json.loads((V1 / "journal/transactions/2.json").read_text())
    assert json.loads(json.dumps({"version": 1, **newest.to_document()})) == stored
    wishes = {(w.rank, w.setting): w.value for w in journal.intent().wishes}
    assert (wishes[Rank.OVERRIDE, "defer-hard-irqs"], wishes[Rank.HOLD, "channels"]) == (9, 2)
    assert {w.value for w in journal.originals() if w.setting == "defer-hard-irqs"} == {0}
    assert journal.pending().transaction == 2


def test_a_version_1_profile():
    [section] = load_profile([str(V1 / "profile.toml")]).devices
    assert (section.match.driver, section.optional, section.channels) == ("veth", True, 1)
    assert list(section.rules[0].values.values()) == [100, 50_000, 20_000_000]


@pytest.mark.parametrize(
    ("text", "words"), [('{"version": 2}', "newer"), ("{", "damaged"), ("[]", "damaged")]
)
def test_a_journal_that_cannot_be_read_is_never_taken_for_empty(tmp_path, text, words):
    (tmp_path / "intent.json").write_text(text)
    with pytest.raises(Failure, match=words):
        Journal(tmp_path).intent()
