"""RX queues to which RSS sends nothing."""

from collections.abc import Iterator, Sequence

from napictl.core.commands import napictl
from napictl.core.cpuset import format_list
from napictl.core.model import Device
from napictl.discover.survey import Survey
from napictl.doctor.finding import Finding
from napictl.engine.drift import read_drift
from napictl.kinds.ntuple import flow_rules
from napictl.kinds.rss import RSS_QUEUES, read_rss, wanted_of
from napictl.state.journal import Journal


def unused_queues(survey: Survey, devices: Sequence[Device]) -> Iterator[Finding]:
    """Info only, as some drivers start with more queues than their RSS can use."""
    for device in devices:
        if not (rss := read_rss(survey.host, device.ifindex)):
            continue
        steered = {rule.get("queue") for rule in flow_rules(survey.host, device.ifindex)}
        unused = [q for q in range(rss.queues) if q not in rss.table and q not in steered]
        if unused and not _is_asked_for(survey, device):
            message = (
                f"neither RSS nor a flow rule sends anything to RX queue {format_list(unused)}, "
                f"so queue {format_list(rss.table)} has more to do"
            )
            fix = napictl("set", device.name, rss_queues="default")
            yield Finding("rss-unused-queues", "info", device.name, message, fix)


def _is_asked_for(survey: Survey, device: Device) -> bool:
    if survey.host.is_snapshot:  # a snapshot has no profiles
        return False
    plan = read_drift(survey, Journal(), [device.name]).plan
    return any(item.value for item in wanted_of(plan, device, RSS_QUEUES.name)[-1:])
