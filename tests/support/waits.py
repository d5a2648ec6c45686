"""Holding the waits that napictl measures against those of a client, on a veth or in a guest."""

from contextlib import closing

from napictl.host.live import LiveHost
from napictl.top.document import report_document
from napictl.top.watch import Watch
from tests.support import harms
from tests.support.running import eventually

SET_UPS = ("healthy", *harms.HARMS)


def set_up(name, light, **options):
    if name == "healthy":
        return harms.healthy("memcached", "light" if light else "saturation", **options)
    return harms.HARMS[name](light=light, **options)


def measured_during(device, action):
    """Returns what `top --json` says of the device, and the action's result."""
    with LiveHost() as host, closing(Watch(host, [device])) as watch:
        result = action()
        report = report_document(watch.read())
    assert report["waits_unknown"] is None
    return report["devices"][0], result


def check_against_client(server, name, light, timeout_s, seconds, is_bounded=False):
    """Returns once napictl and a probing client agree on the longest wait, and it suits the set-up.

    They may differ by a quarter of the timeout. On a busy machine, the client also measures the
    time for which it has no CPU, so it may take several tries. A kernel that `is_bounded` has the
    fixes of the series, with which only loopback clients are sure to make packets wait.
    """
    # At ten requests a second, a worker only now and then moves on to another queue.
    harmful = {"loopback_clients"}
    if not is_bounded:
        harmful |= {"timeout_zero"} if light else set(harms.HARMS)
    harmless = {"healthy", "timeout_zero"} - harmful

    def attempt():
        probe = ("probe", seconds, timeout_s / 20)
        device, (times, ages) = measured_during(server.link.device, lambda: server.ask(*probe))
        longest, worst = device["longest_wait_ns"] / 1e9, max(times + ages)
        print(f"napictl {longest:.4f}, the client {worst:.4f}, {len(ages)} unanswered")
        if name in (harmless if longest > 0.9 * timeout_s else harmful):
            return False
        if worst in ages and worst > 2 * timeout_s:  # that began before the client's first probe
            return device["ongoing_wait_ns"] / 1e9 >= worst
        return abs(longest - worst) < timeout_s / 4

    eventually(attempt, patience_s=60 * seconds)
