"""The host at one moment: its devices, its apps, and the present value of every setting."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from napictl.core.changes import Place, Rounded, Topic
from napictl.core.errors import Failure
from napictl.core.keys import AppKey, SubjectKey
from napictl.core.model import App, Subject
from napictl.core.sockets import HeldListener
from napictl.host.base import Host
from napictl.nic.survey import DeviceSurvey
from napictl.registry import kind_of

if TYPE_CHECKING:  # most commands concern no server, and don't load what it takes
    from napictl.server.model import Observation
    from napictl.server.observe import Observer


class Survey(DeviceSurvey):
    """All that planning may know of the host. Each part is read when first needed, once."""

    def __init__(
        self, host: Host, rounded: Rounded | None = None, observer: "Observer | None" = None
    ) -> None:
        super().__init__(host)
        self.rounded = {} if rounded is None else rounded
        self.observations: dict[AppKey, Observation | Failure] = {}  # see `observe_apps`
        self._observer = observer
        self._apps: dict[AppKey, App] = {}
        self._places: dict[Topic, list[Place]] = {}

    def again(self) -> Self:
        later = super().again()
        later.rounded, later._observer = self.rounded, self._observer
        return later

    @property
    def observer(self) -> "Observer":
        """What observes servers for this survey, and for those that follow from it."""
        from napictl.server.observe import Observer

        self._observer = self._observer or Observer(self.host)
        return self._observer

    @observer.setter
    def observer(self, observer: "Observer") -> None:
        self._observer = observer

    def app(self, key: AppKey) -> App:
        """Return an app's processes and epoll instances; it has none if it isn't running."""
        from napictl.server.apps import read_app

        if key not in self._apps:
            self._apps[key] = read_app(self.host, key)
        return self._apps[key]

    def listeners(self, app: App) -> Sequence[HeldListener]:
        """List the TCP listeners that an app holds, and that remote clients can reach."""
        return self.observer.listeners(app)

    def subject(self, key: SubjectKey) -> Subject | None:
        """Return the device or app that a stored key stands for now; None if that is gone."""
        return self.app(key) if isinstance(key, AppKey) else self.device_with(key)

    def places(self, subject: Subject, setting: str) -> list[Place]:
        """List where a subject holds a setting.

        Places whose present value is unknown are left out, as it could not be restored.
        """
        if (subject.key, setting) not in self._places:
            found = kind_of(setting).read(self, subject, setting)
            self._places[subject.key, setting] = [p for p in found if p.value is not None]
        return self._places[subject.key, setting]
