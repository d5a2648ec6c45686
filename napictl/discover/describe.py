"""A device's settings as `show` gives them."""

from napictl.core.changes import Place
from napictl.core.model import Device
from napictl.core.settings import Setting, Value
from napictl.discover.survey import Survey
from napictl.kinds.base import Description, Limit, Part
from napictl.kinds.scopes import DeviceKind
from napictl.registry import KINDS


def describe(survey: Survey, device: Device, everything: bool) -> Description:
    """Return a device's settings: `everything`, or the values that `show --json` always gives."""
    values: dict[Setting, Value | None] = {}
    limits: dict[Setting, Limit] = {}
    places: dict[Part, dict[Setting, list[Place]]] = {}
    for kind in KINDS:
        if everything:
            own = kind.describe(survey, device)
            values |= own.values
            limits |= own.limits or {}
            for part, settings in own.places.items():
                if settings:
                    places.setdefault(part, {}).update(settings)
        elif isinstance(kind, DeviceKind) and kind.always_shown:
            values |= kind.values(survey, device)
    return Description(values, limits if everything else None, places)
