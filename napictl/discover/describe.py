"""A device's settings as `show` gives them."""

from napictl.core.changes import Place
from napictl.core.model import Device
from napictl.core.settings import Setting
from napictl.discover.survey import Survey
from napictl.kinds.base import Description
from napictl.registry import KINDS


def describe(survey: Survey, device: Device, everything: bool) -> Description:
    kinds = [kind for kind in KINDS if everything or kind.always_shown]
    values = {s: v for kind in kinds for s, v in kind.describe(survey, device).items()}
    if not everything:
        return Description(values)
    places: dict[str, dict[Setting, list[Place]]] = {}
    for kind in kinds:
        if kind.listed_under:
            own = {setting: survey.places(device, setting.name) for setting in kind.settings}
            places.setdefault(kind.listed_under, {}).update(own)
    limits = {s: limit for kind in kinds for s, limit in kind.limits(survey, device).items()}
    return Description(values, limits, places)
