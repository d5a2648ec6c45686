"""A check for RX queues to which RSS sends nothing."""

from collections.abc import Iterator

from napictl.core.changes import topic
from napictl.core.commands import napictl
from napictl.core.cpuset import format_list
from napictl.core.model import Device
from napictl.doctor.facts import Facts
from napictl.doctor.finding import Finding
from napictl.kinds.ntuple import flow_rules
from napictl.kinds.rss import RSS_QUEUES, read_rss


def unused_queues(facts: Facts) -> Iterator[Finding]:
    """Report RX queues that get nothing, unless that was asked for.

    It is only an info, as some drivers start with more queues than their RSS can use.
    """
    for device in facts.devices:
        if not (rss := read_rss(facts.survey.host, device.ifindex)):
            continue
        steered = {rule.get("queue") for rule in flow_rules(facts.survey.host, device.ifindex)}
        unused = [q for q in range(rss.queues) if q not in rss.table and q not in steered]
        if unused and not _is_asked_for(facts, device):
            message = (
                f"neither RSS nor a flow rule sends anything to RX queue {format_list(unused)}, "
                f"so queue {format_list(rss.table)} has more to do"
            )
            fix = napictl("set", device.name, rss_queues="default")
            yield Finding("rss-unused-queues", "info", device.name, message, fix)


def _is_asked_for(facts: Facts, device: Device) -> bool:
    values = [item.value for item in facts.wanted if topic(item) == (device.key, RSS_QUEUES.name)]
    return any(values[-1:])
