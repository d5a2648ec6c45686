"""`apply --wait`. It holds no lock while it waits."""

import time

from napictl.discover.survey import Survey
from napictl.errors import Failure
from napictl.host.base import Host
from napictl.plan.profiles import ProfileRequest, missing_devices
from napictl.units import format_duration

# Polled, because nothing announces a NAPI, and many drivers create theirs after the link's event.
_POLL_S = 0.1


def wait_for_devices(host: Host, request: ProfileRequest, patience_ns: int) -> None:
    """Wait for all matching devices to work. At the end, one for each section will do."""
    give_up = time.monotonic_ns() + patience_ns
    while True:
        lacking, idle = missing_devices(Survey(host), request)
        if not (lacking or idle) or time.monotonic_ns() >= give_up:
            break
        time.sleep(_POLL_S)
    if lacking:
        raise Failure(
            f"after waiting {format_duration(patience_ns)}, {lacking[0]}",
            "wait longer, mend the match, or mark the section optional = true",
        )
