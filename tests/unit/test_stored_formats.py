"""What a release stored must open whole in every later one. Never regenerate these files."""

import json
from pathlib import Path

import pytest

from napictl.core.changes import writes_among
from napictl.core.errors import Failure
from napictl.profile.load import load_profile
from napictl.state import formats
from napictl.state.journal import Journal

V1 = Path(__file__).parents[1] / "stored" / "v1"


def test_a_version_1_journal():
    journal = Journal(V1 / "journal")
    assert journal.numbers() == [1, 2]
    newest = journal.transactions()[-1]
    assert [(c.setting, str(c.slot), c.old, c.new) for c in writes_among(newest.records)] == [
        ("defer-hard-irqs", "napi-0", 7, 9),
        ("defer-hard-irqs", "napi-1", 7, 9),
    ]
    stored = journal.stored_state()
    for state, defer in ((stored, 9), (newest.taken_back(stored), 7)):
        overrides = {(item.hold, item.setting): item.value for item in state.overrides}
        assert (overrides[False, "defer-hard-irqs"], overrides[True, "channels"]) == (defer, 2)
    assert {w.value for w in journal.originals() if w.setting == "defer-hard-irqs"} == {0}
    assert journal.deadline().transaction == 2


def test_a_version_2_journal():
    journal = Journal(V1.with_name("v2") / "journal")
    state = journal.stored_state()
    assert (journal.numbers(), journal.deadline().transaction) == ([1, 2, 3, 4], 4)
    assert {(item.name, item.hold, item.value) for item in state.overrides} == {
        ("v0", False, 9),
        ("w0", True, 0),
    }
    [versions] = state.profiles.values()
    assert sorted("suspend20" in file.text for file in versions.values()) == [False, True]
    assert {item.value for item in journal.originals()} == {0}
    for transaction in journal.transactions():
        stored = json.loads((journal.folder / f"transactions/{transaction.id}.json").read_text())
        document = {"version": 2, **formats.transaction_to_document(transaction)}
        assert json.loads(json.dumps(document)) == stored


def test_a_version_1_profile():
    [section] = load_profile([str(V1 / "profile.toml")]).devices
    assert (
        section.match.driver,
        section.optional,
    ) == ("veth", True)
    assert list(section.rules[0].options.values()) == [100, 50_000, 20_000_000, 1]


@pytest.mark.parametrize(
    ("text", "words"), [('{"version": 3}', "newer"), ("{", "damaged"), ("[]", "damaged")]
)
def test_a_journal_that_cannot_be_read_is_never_taken_for_empty(tmp_path, text, words):
    (tmp_path / "intent.json").write_text(text)
    with pytest.raises(Failure, match=words):
        Journal(tmp_path).state()
