"""Tracking which devices have just appeared, as the daemon may reset only those."""

from napictl.core.model import Device
from napictl.core.plan import Plan
from napictl.discover.survey import Survey


class NewDevices:
    """The devices that have just appeared, and have not had their resetting changes yet.

    A device appears when it is created or, by a rename or as a new port, comes to match. One that
    was there all along does not appear because the profile changed or the daemon restarted: it may
    be carrying traffic.
    """

    def __init__(self, known: set[str]) -> None:
        self.known = known  # the links that no longer count as new
        self._wanted: set[int | None] = set()
        self._due: dict[int | None, bool] = {}  # by ifindex: whether it was tried while down

    def take(self, survey: Survey, plan: Plan, state_changed: bool) -> list[Device]:
        """List the devices that may be reset now, given a plan of only the resetting changes."""
        subjects = (plan.subjects[item.subject] for item in plan.ranked())
        wanted = {s.ifindex: s for s in subjects if isinstance(s, Device)}
        names: dict[int | None, str] = {
            link.ifindex: f"{survey.host.namespace}:{link.ifindex}:{link.name}"
            for link in survey.links.values()
        }
        for ifindex in wanted.keys() - self._wanted:
            if not (state_changed and names.get(ifindex) in self.known):
                self._due[ifindex] = False
        self._wanted = set(wanted)

        differing = {change.address.ifindex for change in plan.changes}
        due = {ifindex: tried for ifindex, tried in self._due.items() if ifindex in differing}
        # Some drivers refuse while the link is down, so those get a second try once it is up.
        self._due = {ifindex: True for ifindex in due if wanted[ifindex].up is False}
        self.known = {name for ifindex, name in names.items() if ifindex not in self._due}
        return [wanted[i] for i, tried in due.items() if not (tried and i in self._due)]
