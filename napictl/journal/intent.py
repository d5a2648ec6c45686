"""The stored wishes: overrides, holds, and the pins that the profiles last asked for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from napictl.changes import EVERY_SLOT, Rank, Wish

Topic = tuple[str, str, int]  # subject, setting and rank


def topic(wish: Wish) -> Topic:
    return wish.subject, wish.setting, wish.rank


@dataclass(frozen=True)
class Intent:
    wishes: tuple[Wish, ...] = ()  # by rank, then by age

    def outranking(self) -> list[Wish]:
        """The holds and overrides."""
        return [wish for wish in self.wishes if wish.rank is not Rank.PROFILE]

    def adding(self, wishes: Iterable[Wish], rank: Rank) -> "Intent":
        return self._merged(
            wish._replace(rank=rank, origin=wish.origin or rank.name.lower()) for wish in wishes
        )

    def dropping(self, unwanted: Callable[[Wish], bool]) -> "Intent":
        return Intent(tuple(wish for wish in self.wishes if not unwanted(wish)))

    def differences(self, other: "Intent") -> set[Topic]:
        return {topic(wish) for wish in set(self.wishes) ^ set(other.wishes)}

    def restoring(self, topics: set[Topic], earlier: Iterable[Wish]) -> "Intent":
        return self.dropping(lambda wish: topic(wish) in topics)._merged(earlier)

    def _merged(self, wishes: Iterable[Wish]) -> "Intent":
        topics: dict[Topic, dict[str, Wish]] = {}
        for wish in (*self.wishes, *wishes):
            slots = topics.setdefault(topic(wish), {})
            if wish.slot == EVERY_SLOT:
                slots.clear()
            slots.pop(wish.slot, None)
            slots[wish.slot] = wish
        ordered = sorted(topics, key=lambda key: key[2])
        return Intent(tuple(wish for key in ordered for wish in topics[key].values()))
