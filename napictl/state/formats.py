"""Converting the journal's values to and from JSON. docs/dev/formats.md describes each version."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from napictl.core.changes import Address, Change, Wanted, old_values
from napictl.core.keys import Slot, SubjectKey, parse_key
from napictl.profile.model import ProfileFile, SavedFile
from napictl.state.transaction import Transaction, lasting
from napictl.state.wanted import ALL_DEVICES, State, merged

VERSION = 2
StoredDocument = dict[str, Any]

_PLAIN_KEYS = ("id", "command", "time", "namespace")
_V1_PROFILE_RANK, _V1_HOLD_RANK = 0, 1


def _with_text_keys(item: Wanted | Change) -> StoredDocument:
    return item._asdict() | {"subject": str(item.subject), "slot": str(item.slot)}


def _with_typed_keys(document: StoredDocument) -> StoredDocument:
    return document | {
        "subject": parse_key(document["subject"]),
        "slot": Slot.parse(document["slot"]),
    }


def wanted_to_list(wanted: Iterable[Wanted]) -> list[StoredDocument]:
    return [{k: v for k, v in _with_text_keys(item).items() if k != "derived"} for item in wanted]


def wanted_from_list(documents: list[StoredDocument]) -> tuple[Wanted, ...]:
    return tuple(Wanted(**_with_typed_keys(document)) for document in documents)


def state_to_document(state: State) -> StoredDocument:
    return {
        "profiles": {
            name: {str(key or ""): file for key, file in versions.items()}
            for name, versions in state.profiles.items()
        },
        "overrides": wanted_to_list(state.overrides),
        "held": sorted(state.undone),
        "transaction": state.transaction,
    }


def state_from_document(document: StoredDocument) -> State:
    """Read a stored state. One with "wishes" is of version 1."""
    if "wishes" in document:
        return State(overrides=_v1_overrides(document["wishes"]), transaction=sys.maxsize)
    return State(
        {
            name: {
                parse_key(key) if key else ALL_DEVICES: file and ProfileFile(*file)
                for key, file in versions.items()
            }
            for name, versions in document["profiles"].items()
        },
        wanted_from_list(document["overrides"]),
        frozenset(map(tuple, document["held"])),
        int(document["transaction"]),
    )


def originals_from_document(document: StoredDocument) -> list[Wanted]:
    if "wishes" in document:
        return [_v1_wanted(wish) for wish in document["wishes"]]
    return list(wanted_from_list(document["originals"]))


def transaction_to_document(transaction: Transaction) -> StoredDocument:
    return {
        **{key: getattr(transaction, key) for key in _PLAIN_KEYS},
        "resets": [str(key) for key in transaction.reset_subjects],
        "fixes": [(str(key), setting) for key, setting in transaction.fixes],
        **({"files": transaction.files} if transaction.files else {}),
        "before": state_to_document(transaction.before),
        "profiles": sorted(transaction.profiles),
        "records": [
            _with_text_keys(r)
            | {"address": {k: v for k, v in r.address._asdict().items() if v is not None}}
            for r in transaction.records
        ],
    }


def transaction_from_document(document: StoredDocument, finished: bool) -> Transaction:
    common: StoredDocument = {key: document[key] for key in _PLAIN_KEYS} | {"finished": finished}
    is_v1 = document["version"] == 1
    common["records"] = [
        Change(
            address=Address(**record.pop("target" if is_v1 else "address")),
            **_with_typed_keys(record),
        )
        for record in document["records"]
    ]
    if is_v1:
        topics = (topic for topic in document["topics"] if topic[2] != _V1_PROFILE_RANK)
        return _V1Transaction(
            **common,
            before=State(overrides=_v1_overrides(document["earlier"])),
            replaced=frozenset(
                (parse_key(key), name, rank == _V1_HOLD_RANK) for key, name, rank in topics
            ),
            applied_profiles=document["holds"],
        )
    return Transaction(
        **common,
        before=state_from_document(document["before"]),
        profiles=frozenset(document["profiles"]),
        reset_subjects=tuple(map(parse_key, document["resets"])),
        fixes=tuple((parse_key(key), setting) for key, setting in document["fixes"]),
        files=tuple(SavedFile(*file) for file in document.get("files", ())),
    )


@dataclass
class _V1Transaction(Transaction):
    """A transaction stored by version 1. Its `before` has only the overrides that it replaced."""

    replaced: frozenset[tuple[SubjectKey, str, bool]] = frozenset()
    applied_profiles: bool = False

    def taken_back(self, state: State) -> State:
        kept = (w for w in state.overrides if (w.subject, w.setting, w.hold) not in self.replaced)
        overrides = merged([*kept, *self.before.overrides])
        state = replace(state, overrides=overrides, transaction=self.id - 1)
        # Version 1 doesn't record which profiles were applied, so holds must outrank them.
        holds = lasting(old_values(self.records)) if self.applied_profiles else ()
        return state.overriding(holds, hold=True)


def _v1_wanted(wish: StoredDocument) -> Wanted:
    return Wanted(hold=wish.pop("rank") == _V1_HOLD_RANK, **_with_typed_keys(wish))


def _v1_overrides(wishes: list[StoredDocument]) -> tuple[Wanted, ...]:
    return tuple(_v1_wanted(wish) for wish in wishes if wish["rank"] != _V1_PROFILE_RANK)
