"""The journal's records, and their stored form. docs/formats.md describes it."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from napictl.changes import Change, Rank, Target, Wish
from napictl.journal.intent import Topic

VERSION = 1
Document = dict[str, Any]


@dataclass
class Transaction:
    id: int
    command: str
    time: int  # seconds since the epoch
    namespace: str
    holds: bool  # whether undoing it holds the restored values against the profiles
    records: list[Change] = field(default_factory=list)
    topics: set[Topic] = field(default_factory=set)  # the stored wishes that it replaced
    earlier: list[Wish] = field(default_factory=list)  # and what those were
    finished: bool = False

    def to_document(self) -> Document:
        return {
            "id": self.id,
            "command": self.command,
            "time": self.time,
            "namespace": self.namespace,
            "holds": self.holds,
            "records": [r._asdict() | {"target": _present(r.target)} for r in self.records],
            "topics": sorted(self.topics),
            "earlier": wishes_to_list(self.earlier),
        }

    @classmethod
    def from_document(cls, document: Document, finished: bool) -> "Transaction":
        return cls(
            **{key: document[key] for key in ("id", "command", "time", "namespace", "holds")},
            records=[Change(**r | {"target": Target(**r["target"])}) for r in document["records"]],
            topics={(subject, setting, rank) for subject, setting, rank in document["topics"]},
            earlier=wishes_from_list(document["earlier"]),
            finished=finished,
        )


class Pending(NamedTuple):
    """A transaction that is reverted unless it is confirmed."""

    transaction: int
    token: str  # tells this deadline's timer from an older one's
    deadline_ns: int  # on CLOCK_MONOTONIC

    @property
    def remaining_ns(self) -> int:
        return max(0, self.deadline_ns - time.monotonic_ns())


class Pin(NamedTuple):
    irq: int
    actions: str  # as in /sys/kernel/irq/N/actions, so that a reused number matches no longer
    subject: str


def _present(target: Target) -> Document:
    return {key: value for key, value in target._asdict().items() if value is not None}


def wishes_to_list(wishes: Iterable[Wish]) -> list[Document]:
    return [wish._asdict() for wish in wishes]


def wishes_from_list(documents: list[Document]) -> list[Wish]:
    return [Wish(**document)._replace(rank=Rank(document["rank"])) for document in documents]
