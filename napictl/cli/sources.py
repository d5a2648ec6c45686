"""What the verbs read: a host, the wanted state, and profiles."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from napictl.core.errors import BadInput, Failure
from napictl.host.base import Host
from napictl.host.live import LiveHost
from napictl.render.output import say
from napictl.state.journal import Journal
from napictl.state.wanted import State

if TYPE_CHECKING:
    from napictl.profile.model import Profile


@contextmanager
def open_host(
    netns: str | None = None, snapshot: str | None = None, warn: bool = True
) -> Iterator[Host]:
    """Open this host, one of its network namespaces, or a snapshot.

    With `warn`, a live host's unfinished transactions are reported first.
    """
    if snapshot is None:
        if warn:
            _warn_of_unfinished(Journal())
        with LiveHost.named(netns) as host:
            yield host
    elif netns is not None:
        raise BadInput(
            "--from and --netns exclude each other", "give --netns to 'napictl snapshot'"
        )
    else:
        from napictl.host.recorded import RecordedHost

        yield RecordedHost.load(snapshot)


def _warn_of_unfinished(journal: Journal) -> None:
    with suppress(Failure):  # a damaged journal is no reason not to look at the host
        for complaint in journal.unfinished_complaints():
            say("warning", f"{complaint.message}; {complaint.hint}")


def wanted_state(snapshot: str | None) -> State:
    """Return the journal's wanted state; for a snapshot, which has no journal, an empty one."""
    return Journal().state() if snapshot is None else State()


def read_profile(files: Sequence[str], staged: str | None = None) -> "Profile":
    """Load the profiles, and print their warnings."""
    from napictl.profile.load import load_profile

    profile = load_profile(files, staged)
    for warning in profile.warnings:
        say("warning", warning)
    if not profile.files:
        say("note", "there are no profiles in /etc/napictl.d or the other profile folders")
    return profile
