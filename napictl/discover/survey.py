"""The host at one moment: its devices, its apps, and the present value of every setting."""

from collections.abc import Sequence
from typing import Self

from napictl.core.changes import Place, Rounded, Topic
from napictl.core.keys import AppKey, SubjectKey
from napictl.core.model import App, Subject
from napictl.core.sockets import HeldListener
from napictl.host.base import Host
from napictl.nic.survey import DeviceSurvey
from napictl.registry import kind_of


class Survey(DeviceSurvey):
    """All that planning may know of the host. Each part is read when first needed, once."""

    def __init__(self, host: Host, rounded: Rounded | None = None) -> None:
        super().__init__(host)
        self.rounded = {} if rounded is None else rounded
        self._apps: dict[AppKey, App] = {}
        self._places: dict[Topic, list[Place]] = {}

    def again(self) -> Self:
        later = super().again()
        later.rounded = self.rounded
        return later

    def app(self, key: AppKey) -> App:
        from napictl.server.apps import read_app

        if key not in self._apps:
            self._apps[key] = read_app(self.host, key)
        return self._apps[key]

    def listeners(self, app: App) -> Sequence[HeldListener]:
        from napictl.host.held import held_listeners

        return held_listeners(self.host, app)

    def subject(self, key: SubjectKey) -> Subject | None:
        """Return the device or app that a stored key stands for now; None if that is gone."""
        return self.app(key) if isinstance(key, AppKey) else self.device_with(key)

    def places(self, subject: Subject, setting: str) -> list[Place]:
        """Only those whose present value is known: no other could be restored."""
        if (subject.key, setting) not in self._places:
            found = kind_of(setting).read(self, subject, setting)
            self._places[subject.key, setting] = [p for p in found if p.value is not None]
        return self._places[subject.key, setting]
