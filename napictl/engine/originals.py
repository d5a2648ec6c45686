"""The values from before napictl first changed them. Every writer notes them, the daemon too."""

from collections.abc import Sequence
from functools import cached_property

from napictl.core.changes import Change, Topic, Wanted, grouped, old_values, slots_of, topic
from napictl.core.keys import EVERY_SLOT, Slot
from napictl.discover.survey import Survey
from napictl.registry import kind_of
from napictl.state.journal import Journal


class Originals:
    """The journal's original values. An instance is valid for as long as the lock is held."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    @cached_property
    def _known(self) -> dict[Topic, set[Slot]]:
        stored = grouped(self._journal.originals(), topic)
        return {key: {item.slot for item in items} for key, items in stored.items()}

    def note(self, survey: Survey, records: Sequence[Change]) -> None:
        """Store the old value of each slot that these records change for the first time."""
        if new := list(filter(self._is_new, old_values(records))):
            stored = _lasting(self._journal.originals(), survey, set(map(topic, new)))
            self._journal.save_originals([*stored, *new])
            del self._known

    def _is_new(self, item: Wanted) -> bool:
        """True if no original is stored for this slot yet.

        One for every slot counts only at first: later, a value found everywhere may be napictl's.
        """
        slots = self._known.get(topic(item))
        return not slots or not ({item.slot, EVERY_SLOT} & slots or item.slot == EVERY_SLOT)


def _lasting(stored: list[Wanted], survey: Survey, at_hand: set[Topic]) -> list[Wanted]:
    """List the stored values, without those of removed links and exited workers."""
    living = {
        (key, setting): {EVERY_SLOT, *slots_of(survey.places(subject, setting))}
        for key, setting in at_hand
        if kind_of(setting).transient and (subject := survey.subject(key))
    }
    return [
        item
        for item in stored
        if not survey.has_ended(item.subject) and item.slot in living.get(topic(item), (item.slot,))
    ]
